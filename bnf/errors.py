"""Errors whose message is meant for the user. Every interface shows them without a traceback."""


class BnfError(Exception):
    """The base class. The message names the cause and how the user can correct it."""


class InputError(BnfError, ValueError):
    """A text, file or option that cannot be used."""


class ModelError(BnfError):
    """A model or weight file that cannot be loaded or reached."""


class BusyError(BnfError):
    """A request was rejected because its queue is full."""


def describe_error(error: Exception) -> str:
    """Return the message of `error`, without the errno and path that an `OSError` adds."""
    return str(getattr(error, "strerror", None) or error)
