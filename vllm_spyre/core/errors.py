class Refusal(ValueError):
    """The server cannot start as asked. The text gives the cause, then the fix."""
