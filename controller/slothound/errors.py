"""The failures that end a command with one message and an exit code, never with a traceback."""

EXIT_FAILED = 1
EXIT_INTERRUPTED = 130


class SlothoundError(Exception):
    """Its message names the place, the cause and the way out."""

    exit_code: int


class BadInput(SlothoundError):
    """Something that the user gave is wrong."""

    exit_code = 2


class CannotMeasure(SlothoundError):
    """The input is fine, but the server, a worker or this machine stands in the way."""

    exit_code = 3
