"""The one kind of error that is reported without a traceback."""


class BenchmarkError(Exception):
    """Something could not be set up or measured. The message is for the user."""
