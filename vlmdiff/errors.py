"""Errors whose message is written for the person who will read it."""


class VlmdiffError(Exception):
    """A failure that is shown as one plain message, without a traceback."""


class InputError(VlmdiffError, ValueError):
    """A request, file or config that cannot be used as it is."""


class NotFoundError(VlmdiffError):
    """The thing does not exist, or this viewer may not see it."""


class ForbiddenError(VlmdiffError):
    """The viewer's role does not allow this."""


class BusyError(VlmdiffError):
    """The server is at capacity or a quota is used up. The same request can succeed later."""


class EngineError(VlmdiffError):
    """An engine failed or refused."""


class RefusedError(EngineError):
    """A server found fault with the request itself."""


class OutOfMemoryError(EngineError):
    """An engine ran out of memory."""


class StorageError(VlmdiffError):
    """The database could not be read or written."""


class DiskFullError(StorageError):
    """The disk or its quota has no room."""
