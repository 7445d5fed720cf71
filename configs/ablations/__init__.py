"""The ablations of the paper. docs/ablations.md explains how to run and write them."""
