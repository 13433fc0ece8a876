"""The exceptions. A message names the cause, and often a way out in the words of `edge-run`'s flags."""


class Error(Exception):
    """The base of all that the engine raises."""


class InvalidArgumentError(Error, ValueError):
    """A name, a size or an option is wrong."""


class WrongTypeError(InvalidArgumentError, TypeError):
    """An input was given another type than it takes. Nothing is converted unasked."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class InvalidModelError(Error):
    """The file is not a model, or is damaged."""


class UnsupportedError(Error):
    """The model needs something that this release or this processor lacks."""


class RunError(Error, RuntimeError):
    """A run met data that the model cannot handle. The session can run again."""


class ResourceError(Error):
    """The system denied memory, a thread or the GPU."""
