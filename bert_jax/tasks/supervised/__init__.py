"""The labelled tasks. `base/` has what a task defines, and the files beside it are tasks."""
