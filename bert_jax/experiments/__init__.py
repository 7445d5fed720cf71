"""What is done around runs: sweeps, reports, and compiling for a TPU slice."""
