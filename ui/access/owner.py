"""Who gets in with no log-in: the programs of the user who started the server, and whoever has its token."""

import asyncio
import hmac
import os
import re
import secrets

from starlette.requests import HTTPConnection

from ui.access.peers import OwnProcesses, socket_owner
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

TOKEN_VARIABLE = "VLMDIFF_LOCAL_TOKEN"


class Owner:
    def __init__(self) -> None:
        self.token = os.environ.get(TOKEN_VARIABLE, "").strip() or secrets.token_hex(24)
        if not re.fullmatch(r"[\w-]{24,}", self.token, re.ASCII):
            raise InputError(
                say(
                    "{token_variable} must be 24 or more letters, digits, - and _, such as the output of "
                    "`openssl rand -hex 24`.",
                    token_variable=TOKEN_VARIABLE,
                )
            )
        self._processes = OwnProcesses()

    def is_token(self, sent: str) -> bool:
        return hmac.compare_digest(sent.encode(errors="replace"), self.token.encode())

    async def made(self, request: HTTPConnection) -> bool:
        """Whether the other end of the connection is this user's. If that cannot be found out, it is not."""
        client, server = request.scope.get("client"), request.scope.get("server")
        if not (client and server):
            return False
        try:
            return socket_owner(client, server) == os.geteuid()
        except OSError:
            return await asyncio.to_thread(self._processes.hold, client, server)


def token_cookie(request: HTTPConnection) -> str:
    """A browser shares cookies between the ports of a host, and each server has a token of its own."""
    return f"vlmdiff_token_{request.url.port or ''}"
