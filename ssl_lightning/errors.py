"""The error that the command line shows as one message, without a traceback."""


class UsageError(ValueError):
    """A setting or an input is wrong. The message names the cause and the fix."""
