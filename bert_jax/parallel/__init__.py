"""Many devices and hosts: the mesh, where arrays lie on it, and how batches get there."""
