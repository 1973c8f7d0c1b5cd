"""The app behind a real nginx, under a sub-path, with the block that docs/deploying.md gives."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
from gradio_client import Client
from playwright.async_api import expect

from tests.support.chromium import apt_install
from tests.support.compare_page import ComparePage
from tests.support.paths import ROOT
from tests.support.server import App, free_port, wait_until
from tests.support.simulated import Simulator
from tests.support.team import add_accounts, log_in
from tests.support.toy import picture, saved

ACCESS = '[access]\nmode = "accounts"\nroot_path = "/tools/vlmdiff"\n'


def nginx():
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not shutil.which("nginx", path=path):
        apt_install("nginx-light")
    return shutil.which("nginx", path=path)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    (block,) = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs" / "deploying.md").read_text("utf-8"), re.S)
    with Simulator() as engines:
        config = engines.backend("quick") + engines.backend("stuck", fault="hang") + ACCESS
        with App(folder, config) as app:
            scratch = "".join(
                f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            )
            server = f"server {{ listen 127.0.0.1:{port}; {block.replace('7860', str(app.port))} }}"
            http = f"http {{ access_log off; {scratch} {server} }}"
            (folder / "nginx.conf").write_text(f"daemon off; master_process off; pid pid; events {{}} {http}")
            proxy = subprocess.Popen([nginx(), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
            try:
                wait_until(lambda: listens(port), what="nginx")
                yield f"http://127.0.0.1:{port}/tools/vlmdiff/", add_accounts(app, ann="admin")["ann"]
            finally:
                proxy.terminate()
                proxy.wait()


async def test_a_person_logs_in_compares_and_opens_every_page_under_the_sub_path(site, page):
    url, failed = site[0], []
    page.on("response", lambda response: response.status >= 400 and failed.append(response.url))
    await page.goto(url.rstrip("/"))
    await log_in(page, "ann")
    await expect(page).to_have_url(url)
    compare = await ComparePage(page).loaded()
    await compare.attach(saved(picture()))
    await compare.write("Through the proxy")
    await compare.start()
    await expect(page.locator("[data-streaming]")).to_have_text("the invoice shows a")  # not held back
    await page.locator("[data-action=stop]").click()
    assert [result["status"] for result in (await compare.finished())["results"]] == ["ok", "cancelled"]
    for title, shown in [
        ("History", "Through the proxy"),
        ("Backends", "stuck"),
        ("Review", "queue"),
        ("Batch", "cases"),
    ]:
        await page.locator(".vd-nav").get_by_role("link", name=title).click()
        await expect(page.locator(".vd-nav [aria-current]")).to_contain_text(title)
        await expect(page.locator("body")).to_contain_text(shown)
        assert page.url.startswith(url)
    assert [address for address in failed if not address.endswith(("manifest.json", "favicon.ico"))] == []


async def test_the_api_works_under_the_sub_path(site):
    def call():
        with closing(Client(site[0], headers=site[1], verbose=False)) as client:
            return client.predict(
                {"messages": [{"role": "user", "content": "Hi"}]}, ["quick"], api_name="/compare"
            )

    assert (await asyncio.to_thread(call))["results"][0]["text"].endswith("END.")
