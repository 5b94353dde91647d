"""The error that stands for a user's mistake."""


class InputError(ValueError):
    """Bad input or usage. The message names the place and the cause; the command exits with 2."""
