"""The failures that a user can act on, each with the exit code that the launcher reads."""


class BertJaxError(Exception):
    """An error that the command line reports as one message, without a traceback."""

    exit_code = 1
    on_all_hosts = False  # whether every host of a run meets it at the same point


class InputError(BertJaxError, ValueError):
    """A file, flag or config key is wrong. The message names it."""

    exit_code, on_all_hosts = 2, True


class HostInputError(InputError):
    """Bad input that the other hosts may not have met, such as a shard that only one reads."""

    on_all_hosts = False


class Diverged(BertJaxError):
    """The loss or the gradient stopped being finite, or the run ended worse than it began."""

    exit_code, on_all_hosts = 3, True


class Preempted(BertJaxError):
    """SIGTERM ended the run after a save. The same command resumes it."""

    exit_code, on_all_hosts = 75, True  # 75 is EX_TEMPFAIL.


class Interrupted(BertJaxError):
    """Ctrl-C ended the run after a save."""

    exit_code, on_all_hosts = 130, True


def is_denied(error: Exception) -> bool:
    """Whether access was refused. gcsfs reports that as an OSError that says "Forbidden"."""
    return isinstance(error, PermissionError) or str(error).startswith("Forbidden")
