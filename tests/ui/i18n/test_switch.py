import httpx
import pytest
from playwright.async_api import expect

from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.team import PASSWORD, add_accounts

CHINESE = {"Accept-Language": "zh-CN,zh;q=0.9,en;q=0.8"}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    with Simulator() as simulator:
        config = '[access]\nmode = "accounts"\n' + simulator.backend("a")
        with App(tmp_path_factory.mktemp("languages"), config) as running:
            running.team = add_accounts(running, ana="admin")
            yield running


@pytest.fixture
async def tab_in(browser):
    contexts = []

    async def open_tab(locale):
        contexts.append(await browser.new_context(locale=locale))
        return await contexts[-1].new_page()

    yield open_tab
    for context in contexts:
        await context.close()


async def speaks(page, language, history):
    """Gradio writes its own locale into `lang`, once it has drawn the page."""
    await expect(page.get_by_role("link", name=history, exact=True)).to_be_visible()
    await expect(page.locator("html")).to_have_attribute("lang", language)


async def test_the_browser_picks_the_language_and_the_switch_overrules_it(app, tab_in):
    page = await tab_in("zh-TW")
    await page.goto(f"{app.url}/batch")
    await page.get_by_label("用户名").fill("ana")
    await page.get_by_label("密码").fill("wrong")
    await page.get_by_role("button", name="登录").click()
    await expect(page.get_by_role("alert")).to_have_text("用户名或密码错误。")

    await page.get_by_role("link", name="English").click()
    await page.get_by_label("User name").fill("ana")
    await page.get_by_label("Password").fill(PASSWORD)
    await page.get_by_role("button", name="Log in").click()
    await speaks(page, "en", "History")

    await page.get_by_role("link", name="中文").click()
    await speaks(page, "zh-CN", "历史")
    await page.get_by_role("button", name="开始批量任务").click()  # the server's refusal
    await expect(page.get_by_role("alert")).to_have_text("请选择用例文件及其图片、zip 包或一些图片。")
    await page.get_by_label("a", exact=True).uncheck()
    await page.get_by_role("button", name="开始批量任务").click()  # the script's own
    await expect(page.get_by_role("alert")).to_have_text("请至少选择一个后端。")


async def test_gradio_speaks_english_to_any_other_language_and_follows_the_switch(app, tab_in):
    page = await tab_in("fr-FR")
    await page.set_extra_http_headers(app.team["ana"])
    await page.goto(app.url)
    await speaks(page, "en", "History")
    await expect(page.locator("footer")).to_contain_text("Use via API")
    await expect(page.get_by_placeholder("Write a message. Drop or paste images here.")).to_be_visible()
    await page.get_by_role("link", name="中文").click()
    await speaks(page, "zh-CN", "历史")
    await expect(page.locator("footer")).to_contain_text("通过 API 使用")
    await expect(page.get_by_placeholder("输入消息。可在此拖入或粘贴图片。")).to_be_visible()


def test_an_error_in_json_stays_english(app):
    with httpx.Client(base_url=app.url, headers=app.team["ana"], trust_env=False) as http:
        english = http.get("review/queues/none/desk").json()
        chinese = http.get("review/queues/none/desk", headers=CHINESE).json()
    assert english == {"error": "There is no such queue, or it is not one of yours."}
    assert chinese == english | {"translated": "没有这个队列，或它不属于你。"}


@pytest.mark.parametrize(
    ("route", "body", "english", "chinese"),
    [
        ("review/queues", '{"name": 5}', "name: must be text", "name：必须是文本"),
        ("review/queues", '{"name', "body: is not valid JSON", "body：不是有效的 JSON"),
        ("gradio_api/queue/join", '{"fn_index": 0, "data": 5}', "data: must be a list", "data：必须是列表"),
        (
            "gradio_api/call/v2/run",
            '{"id": "a"}',
            "run_id: is missing; id: unknown key",
            "run_id：缺失；id：未知的键",
        ),
        (
            "gradio_api/call/run",
            '{"data": []}',
            "data must be a list of run_id.",
            "data 必须是由 run_id 组成的列表。",
        ),
    ],
)
def test_a_malformed_request_is_refused_in_our_own_words(app, route, body, english, chinese):
    headers = app.team["ana"] | CHINESE | {"Content-Type": "application/json"}
    refused = httpx.post(f"{app.url}/{route}", content=body, headers=headers, trust_env=False)
    assert (refused.status_code, refused.json()) == (400, {"error": english, "translated": chinese})
