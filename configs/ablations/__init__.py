"""The ablations of the paper. docs/ablations.md explains how to run them, and write more."""
