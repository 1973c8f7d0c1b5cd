"""The documented API, the limits on visitors, and the endpoints for operators."""

import base64
import json
import os
import secrets
from contextlib import closing

import httpx
import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from tests.support.page_client import PageClient, Refused
from tests.support.team import bearer
from tests.support.toy import picture, saved


def body(text="Read it.", **settings):
    url = "data:image/png;base64," + base64.b64encode(saved(picture())).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return {"messages": [{"role": "user", "content": content}], **settings}


@pytest.fixture(scope="module")
def member(public):
    with closing(Client(public.url, headers=public.team["member"], verbose=False)) as client:
        yield client


def test_only_compare_and_run_are_listed(member):
    listed = member.view_api(all_endpoints=True, print_info=False, return_format="dict")
    assert (set(listed["named_endpoints"]), listed["unnamed_endpoints"]) == ({"/compare", "/run"}, {})


def test_a_comparison_is_returned_and_can_be_fetched_again(member):
    run = member.predict(body("Total?", max_tokens=5), api_name="/compare")
    assert [(r["backend"], r["text"]) for r in run["results"]] == [
        ("left", "Total? invoice shows a total"),
        ("right", "Total? invoice shows a of"),
    ]
    assert (run["state"], run["origin"]["author"]) == ("done", "member")
    assert member.predict(run["id"], api_name="/run") == run


def test_samples_in_the_body_asks_each_engine_again(member):
    run = member.predict(body(samples=3), api_name="/compare")
    assert ([result["repeats"]["answers"] for result in run["results"]], run["notes"]) == ([3, 3], [])


def test_backends_picks_the_columns(member):
    run = member.predict(body(), backends=["right"], diagnose=True, api_name="/compare")
    assert [result["backend"] for result in run["results"]] == ["right"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([{"prompt": "hi"}], "messages"),
        ([body(temperature=-1)], "temperature"),
        ([body(), ["nope"]], "There are: left, right"),
        ([body(), "left"], "must be a list"),
        ([body(), []], "at least one engine"),
    ],
)
def test_a_bad_call_says_what_is_wrong(member, arguments, said):
    with pytest.raises(AppError, match=said):
        member.predict(*arguments, api_name="/compare")


def test_curl_gets_its_own_result_and_nobody_else_does(public, visitor):
    url = f"{public.url}/gradio_api/call/v2/compare"
    event = httpx.post(url, json={"body": body("By curl")}, headers=visitor).json()["event_id"]
    assert httpx.get(f"{url}/{event}", headers=bearer(secrets.token_hex())).status_code == 404
    last = httpx.get(f"{url}/{event}", headers=visitor, timeout=60).text.rpartition("\ndata: ")[2]
    assert json.loads(last)[0]["results"][0]["text"].startswith("By curl")


def test_an_event_cannot_make_gradio_open_a_file(public, visitor):
    file = {"path": str(public.folder / "vlmdiff.toml"), "meta": {"_type": "gradio.FileData"}}
    refused = httpx.post(f"{public.url}/gradio_api/call/compare", json={"data": [[file]]}, headers=visitor)
    assert (refused.status_code, "file references" in refused.text) == (400, True)


async def test_a_visitor_is_held_to_the_limits_on_tokens_and_runs_and_the_team_is_not(public, visitor):
    async with (
        PageClient(public.url, visitor) as tab,
        PageClient(public.url, public.team["member"]) as member,
    ):
        with pytest.raises(Refused, match="up to 512 tokens"):
            await tab.start("Hi", max_tokens=513)
        for _ in range(3):
            run = await tab.finished(await tab.start("Hi"))
        await tab.click("diagnose", run["id"])
        await tab.finished(run["id"])
        for refused in (tab.start("Hi"), tab.click("diagnose", run["id"])):
            with pytest.raises(Refused, match="4 runs an hour"):
                await refused
        for _ in range(5):
            await member.start("Hi", max_tokens=513)


async def test_a_visitors_storage_is_limited_by_every_way_in(public, visitor):
    def noise():
        return saved(Image.frombytes("L", (350, 350), os.urandom(350 * 350)))  # about 0.12 MB

    async with PageClient(public.url, visitor) as tab:
        await tab.upload(noise())
        request = body()
        request["messages"][0]["content"][0]["image_url"]["url"] = (
            "data:," + base64.b64encode(noise()).decode()
        )
        for refused in (tab.upload(noise()), tab.act("paste_request", request=json.dumps(request))):
            with pytest.raises(Refused, match=r"0\.2 MB"):
                await refused
        await tab.join("compare", [request, None, False])
        with pytest.raises(Exception, match=r"0\.2 MB"):
            await anext(tab.outputs())


async def test_a_visitor_deletes_their_own_run_and_nobody_elses(public, visitor):
    async with PageClient(public.url, visitor) as tab, PageClient(public.url, bearer("other" * 13)) as other:
        run = await tab.finished(await tab.start("Hi"))
        url = f"history/runs/{run['id']}"
        assert "deleteRun" in (await tab.http.get("history/runs")).text
        assert (await other.http.delete(url)).status_code == 404
        assert (await tab.http.delete(url)).status_code == 204
        assert (await tab.http.get(f"runs/{run['id']}")).status_code == 404


@pytest.mark.parametrize("route", ["gradio_api/upload", "gradio_api/queue/join"])
@pytest.mark.parametrize("stated", [True, False])
def test_a_body_past_the_limit_is_refused_whether_or_not_it_states_its_length(public, visitor, route, stated):
    content = b'--a\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n' + b" " * 1_100_000
    headers = visitor | {"content-type": "multipart/form-data; boundary=a"}
    refused = httpx.post(f"{public.url}/{route}", content=content if stated else [content], headers=headers)
    assert (refused.status_code, "limit of 1 MB. Send less" in refused.text) == (413, True)


def test_health_is_open_and_metrics_count_runs(public, member):
    def answers():
        text = httpx.get(f"{public.url}/metrics", headers=public.team["member"]).text
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        wanted = ("vlmdiff_answers_total", {"backend": "left", "status": "ok"})
        return sum(sample.value for sample in samples if sample[:2] == wanted)

    assert httpx.get(f"{public.url}/health").json() == {"status": "ok"}
    before = answers()
    member.predict(body(), api_name="/compare")
    assert answers() > before


def test_no_key_reaches_the_database_or_the_log(public, member):
    member.predict(body(), api_name="/compare")
    keys = [public.env["ENGINE_KEY"], public.team["member"]["Authorization"].split()[1]]
    written = [file.read_bytes() for file in public.folder.rglob("*") if file.is_file()]
    written.append(httpx.get(f"{public.url}/history/export", headers=public.team["admin"]).content)
    assert not [key for key in keys for data in written if key.encode() in data]
