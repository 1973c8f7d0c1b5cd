"""The Compare page, as a person uses it."""

import json
import re

from playwright.async_api import expect

SEND = "#composer .submit-button"
_ACCORDIONS = {"pasted": "pasting", "request": "importing"}


class ComparePage:
    def __init__(self, page):
        self.page = page
        self.composer = page.locator("#composer")
        self.box = self.composer.locator("textarea")
        self.files = self.composer.get_by_label("File thumbnail")
        self.error = page.locator("[data-error]")
        self.toast = page.locator(".toast-body.error")
        self.first_column = page.locator("#column_0")

    async def open(self, url):
        await self.page.goto(url)
        return await self.loaded()

    async def loaded(self):
        await expect(self.page.locator("[data-step]")).to_have_attribute("data-step", re.compile("."))
        return self

    async def attach(self, data, name="image.png"):
        before = await self.files.count()
        await self.pick(data, name)
        await expect(self.files).to_have_count(before + 1)

    async def pick(self, data, name):
        file = {"name": name, "mimeType": "image/png", "buffer": data}
        await self.composer.locator("[type=file]").set_input_files(file)

    async def write(self, text):
        await self.box.fill(text)

    async def open_settings(self):
        if not await self.page.locator("#sidebar.open").count():
            await self.page.locator("#open_settings").dispatch_event("click")
            await expect(self.page.locator("#sidebar.open")).to_be_attached()

    async def field(self, name):
        """A field of the sidebar, whose accordion is opened if it has to be."""
        field = self.page.locator(f"#{name} :is(textarea, input:not([type=range]))")
        await self.open_settings()
        if not await field.is_visible():
            await self.page.locator(f"#{_ACCORDIONS.get(name, 'more')} > button").click()
        return field

    async def set(self, **settings):
        for name, value in settings.items():
            await (await self.field(name)).fill(str(value))

    async def paste_request(self, body):
        await self.set(request=body if isinstance(body, str) else json.dumps(body))
        await self.act("#paste_request")

    async def act(self, target):
        """Click what changes the chat, and wait until that is drawn."""
        step = self.page.locator("[data-step]")
        before = await step.get_attribute("data-step")
        await self._locate(target).click()
        await expect(step).not_to_have_attribute("data-step", before)

    async def ask(self, text, image=None, name="image.png"):
        """Send one turn, and return the finished run's JSON."""
        if image:
            await self.attach(image, name)
        await self.write(text)
        return await self.press(SEND)

    async def press(self, target):
        """Click what starts a run, and return the finished run's JSON."""
        await self.start(target)
        return await self.finished()

    async def start(self, target=SEND):
        before = self.page.url
        await self._locate(target).click()
        await expect(self.page).not_to_have_url(before)

    def _locate(self, target):
        return self.page.locator(target).first if isinstance(target, str) else target

    @property
    def run_id(self):
        return self.page.url.partition("run=")[2][:16]

    async def finished(self):
        done = self.page.locator(f"[data-run='{self.run_id}'][data-state=done]")
        await expect(done).to_be_visible(timeout=400_000)
        return await self.stored(self.run_id)

    async def stored(self, run_id):
        return await self.page.evaluate("async id => (await fetch(`runs/${id}`)).json()", run_id)

    def message(self, column, turn=-1):
        return self.page.locator(f".run-answer[data-column='{column}']").nth(turn)

    def answer(self, column, turn=-1):
        return self.message(column, turn).locator(".run-text")

    def button(self, action, column, turn=-1):
        return self.message(column, turn).locator(f"[data-action={action}]")

    async def copied_request(self, column, turn=-1):
        button = self.message(column, turn).locator("[data-copy]")
        await button.click()
        await expect(button).to_have_text("Copied")
        return json.loads(await self.page.evaluate("navigator.clipboard.readText()"))

    async def panel(self, name):
        await self.page.locator(f"#panel [value={name}]").check()
        shown = self.page.locator(f"[data-evidence={name}]")
        await expect(shown).to_be_visible()
        return shown
