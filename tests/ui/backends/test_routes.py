import httpx
import pytest
from fastapi import FastAPI

from tests.support.fakes import FakeBackend, fake_pool
from ui.backends.page import backends_page, readable
from ui.identity import VIEWER
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import ForbiddenError


def client_for(role, restarted):
    async def restart(backend):
        restarted.append(backend)

    app = FastAPI()
    app.include_router(backends_page(fake_pool({"a": FakeBackend()}), "<b>notice", restart).routes)

    async def as_role(scope, receive, send):
        await app({**scope, VIEWER: Viewer(name="someone", role=role)}, receive, send)

    return httpx.AsyncClient(transport=httpx.ASGITransport(as_role), base_url="http://127.0.0.1/backends/")


@pytest.mark.parametrize("role", ["visitor", "annotator", "member"])
async def test_logs_and_restarts_are_for_admins(role):
    client = client_for(role, restarted := [])
    for method, url in [("GET", "log/a"), ("POST", "restart/a")]:
        with pytest.raises(ForbiddenError):
            await client.request(method, url)
    assert not restarted


async def test_members_see_the_state_without_buttons_and_visitors_do_not_see_it():
    shown = (await client_for("member", []).get("state/all")).text
    assert ">ready<" in shown and "&lt;b&gt;notice" in shown and "<button" not in shown
    with pytest.raises(ForbiddenError):
        await client_for("visitor", []).get("state/all")


def test_a_log_reads_as_a_terminal_would_leave_it():
    assert readable("\x1b[1;31mERROR\x1b[0m x\r\n10%\r60%\r100%\nend") == "ERROR x\n100%\nend"
