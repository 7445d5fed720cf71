"""Running on many devices and hosts: the mesh, sharding, and feeding batches."""
