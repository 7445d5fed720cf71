"""The one training loop, and what it stands on: the mesh, the step, the feed and the workdir."""
