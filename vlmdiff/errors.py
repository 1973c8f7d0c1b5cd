"""Errors whose message is written for the person who will read it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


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


def explain(error: "ValidationError") -> str:
    """Each problem as `where: what`, without echoing values, which may be secret or huge."""
    lines = []
    for problem in error.errors()[:5]:
        where = ".".join(str(step) for step in problem["loc"])
        what = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        what = what.removeprefix("Value error, ")
        lines.append(f"{where}: {what}" if where else what)
    return "; ".join(lines)
