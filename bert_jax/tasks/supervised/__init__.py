"""The labelled tasks and the code that they share. `base/` has the methods of a task."""
