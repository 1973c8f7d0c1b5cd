"""Log-in with Hugging Face. The access token is used once, to ask who it is, and then dropped."""

import hmac
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from authlib.integrations.httpx_client import AsyncOAuth2Client

from vlmdiff.errors import ForbiddenError, InputError
from vlmdiff.sentences import say

HUB = "https://huggingface.co"


@dataclass(frozen=True)
class HubUser:
    username: str
    subject: str
    """The account's permanent ID. A user name can change."""
    organizations: frozenset[str]


@dataclass(frozen=True)
class HubLogin:
    provider: str
    client_id: str
    client_secret: str = field(repr=False)
    memberships: bool = False
    """Whether to ask for the user's organisations, which have a scope of their own."""

    @classmethod
    def from_environment(cls, memberships: bool = False) -> "HubLogin":
        """The variables that a Space with `hf_oauth: true` is given."""
        client_id, secret = os.environ.get("OAUTH_CLIENT_ID"), os.environ.get("OAUTH_CLIENT_SECRET")
        if not client_id or not secret:
            raise InputError(
                say(
                    "Log-in with Hugging Face needs OAUTH_CLIENT_ID and OAUTH_CLIENT_SECRET. On a Space, "
                    "put `hf_oauth: true` in README.md; elsewhere, create an OAuth app in your Hugging Face "
                    "settings."
                )
            )
        return cls(os.environ.get("OPENID_PROVIDER_URL", HUB).rstrip("/"), client_id, secret, memberships)

    def _client(self, callback: str) -> Any:
        return AsyncOAuth2Client(
            self.client_id,
            self.client_secret,
            scope="openid profile" + " read-memberships" * self.memberships,
            redirect_uri=callback,
            code_challenge_method="S256",
            timeout=20,
        )

    async def _endpoints(self, client: Any) -> Any:
        url = f"{self.provider}/.well-known/openid-configuration"
        return (await client.request("GET", url, withhold_token=True)).raise_for_status().json()

    async def begin(self, callback: str) -> tuple[str, str]:
        """Where to send the browser, and a ticket that the same browser must bring back."""
        state, verifier = secrets.token_hex(16), secrets.token_hex(32)
        with _as_refusal():
            async with self._client(callback) as client:
                endpoint = (await self._endpoints(client))["authorization_endpoint"]
                url, _ = client.create_authorization_url(endpoint, state=state, code_verifier=verifier)
        return url, f"{state}.{verifier}"

    async def finish(self, callback: str, ticket: str, state: str, code: str) -> HubUser:
        expected, _, verifier = ticket.partition(".")
        if not verifier or not hmac.compare_digest(expected.encode(), state.encode()):
            raise ForbiddenError(say("That log-in has expired, or was begun in another browser. Try again."))
        if not code:
            raise ForbiddenError(say("Hugging Face did not confirm the log-in. Try again."))
        with _as_refusal():
            async with self._client(callback) as client:
                endpoints = await self._endpoints(client)
                await client.fetch_token(endpoints["token_endpoint"], code=code, code_verifier=verifier)
                user = (await client.get(endpoints["userinfo_endpoint"])).raise_for_status().json()
            organizations = frozenset(org["preferred_username"].lower() for org in user.get("orgs") or ())
            return HubUser(user["preferred_username"], user["sub"], organizations)


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its message is not shown, because it could hold a token.
        kind = type(error).__name__
        raise ForbiddenError(
            say("The log-in with Hugging Face failed ({kind}). Try again.", kind=kind)
        ) from None
