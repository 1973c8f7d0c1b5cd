"""Who is asking, and what their role allows."""

from typing import Literal

from vlmdiff.errors import ForbiddenError
from vlmdiff.sentences import say
from vlmdiff.values import Value

Role = Literal["visitor", "annotator", "member", "admin"]
Permission = Literal["compare", "team", "review", "manage"]
"""`team` is everyone's runs, and batches, exports and review results; `manage` is backends and deleting."""

_ALLOWED: dict[Role, tuple[Permission, ...]] = {
    "visitor": ("compare",),
    "annotator": ("review",),
    "member": ("compare", "team", "review"),
    "admin": ("compare", "team", "review", "manage"),
}


class Viewer(Value):
    name: str
    role: Role

    def may(self, permission: Permission) -> bool:
        return permission in _ALLOWED[self.role]

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise ForbiddenError(say("Your role ({role}) does not allow this. Ask an admin.", role=self.role))

    def sees_runs_by(self, author: str) -> bool:
        return self.may("team") or (self.may("compare") and author == self.name)

    def may_delete_runs_by(self, author: str) -> bool:
        """A member's runs are the team's record. A visitor's are their own, and fill their storage."""
        return self.may("manage") or (self.role == "visitor" and author == self.name)


LOCAL = Viewer(name="local", role="admin")
"""The person at this machine: the command line, and whoever gets in with no log-in."""
