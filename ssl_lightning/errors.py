"""The error that the command line shows as one message, without a traceback."""


class UsageError(ValueError):
    """A setting or an input is wrong. The message names the cause and the fix."""


def require(holds: bool, name: str, value: object, expectation: str) -> None:
    """Refuse a constructor argument that is out of range."""
    if not holds:
        raise UsageError(f"{name} is {value!r}, but must be {expectation}.")
