"""Files on a disk or in a bucket: paths, safe writes, text and locks."""
