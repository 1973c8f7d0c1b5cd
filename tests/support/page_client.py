"""The requests that the Compare page makes, without a browser."""

import asyncio
import html
import json
import re
import secrets
from contextlib import aclosing

import httpx
from gradio_client.utils import apply_diff

from ui.compare.chat import Chat, Turns
from ui.compare.settings import as_fields
from vlmdiff.inputs.decoding import Decoding


class EventFailed(Exception):
    pass


class Refused(Exception):
    """With the sentence that the page shows."""


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


class PageClient:
    """One tab. Use it with `async with`."""

    def __init__(self, url, headers=None):
        self.http = httpx.AsyncClient(base_url=url, headers=headers, timeout=600, trust_env=False)
        self.session, self.config, self.values = secrets.token_hex(6), None, {}
        self._one_at_a_time = asyncio.Lock()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.http.aclose()

    async def events(self):
        """Each of the server's events, by its name."""
        if self.config is None:
            self.config = (await self.http.get("config")).raise_for_status().json()
        return {event["api_name"]: event for event in self.config["dependencies"] if event["backend_fn"]}

    async def load(self):
        if not self.values:
            await self.events()
            props = [part["props"] for part in self.config["components"]]
            self.values = {one["elem_id"]: one.get("value") for one in props if one.get("elem_id")}
            self.values["chat"] = (await self.call("load"))["chat"]
        return self

    async def call(self, name, event_data=None, **values):
        """An event's outputs, by their `elem_id`. The inputs that are not given are as the page loaded."""
        event = (await self.events())[name]
        names = {part["id"]: part["props"].get("elem_id") for part in self.config["components"]}
        data = [(self.values | values).get(names[part]) for part in event["inputs"]]
        async with self._one_at_a_time:
            (await self.join(name, data, event_data)).raise_for_status()
            (outputs,) = [outputs async for outputs in self.outputs()]
        changes = dict(zip((names[part] for part in event["outputs"]), outputs, strict=True))
        if isinstance(changes.get("problem"), str) and changes["problem"]:
            raise Refused(text_of(changes["problem"]))
        return changes

    async def act(self, name, event_data=None, **values):
        await self.load()
        return await self.call(name, event_data, **{"chat": self.chat()} | values)

    def chat(self, **turns):
        viewer = json.loads(self.values["chat"])["viewer"]
        return Chat(viewer=viewer, turns=Turns.model_validate(turns)).written()

    async def click(self, action, run_id, **more):
        return await self.act("click", {"click": {"action": action, "run": run_id, **more}})

    async def upload(self, data, name="image.png"):
        sent = await self.http.post("gradio_api/upload", files={"files": (name, data)})
        if not sent.is_success:
            raise Refused(text_of(sent.text))
        return {"sha256": sent.json()[0], "name": name}

    async def start(self, text, image=None, engines=None, pasted="", samples=1, **decoding):
        """The ID of a new run. With it, the server acknowledges the run."""
        typed = {"text": text, "files": [[image["sha256"], image["name"]]] if image else []}
        values = as_fields(Decoding(**decoding), samples) | ({"engines": engines} if engines else {})
        composer = {"text": json.dumps(typed), "files": []}
        self.last_chat = (await self.act("send", composer=composer, pasted=pasted, **values))["chat"]
        return json.loads(self.last_chat)["turns"]["run"]

    async def join(self, name, data=(), event_data=None):
        index = (await self.events())[name]["id"]
        body = {"fn_index": index, "data": data, "event_data": event_data, "session_hash": self.session}
        return await self.http.post("gradio_api/queue/join", json=body)

    async def outputs(self):
        """What this tab's one event yields. Each list is changed in place for the next."""
        values = None
        async with self.http.stream(
            "GET", "gradio_api/queue/data", params={"session_hash": self.session}
        ) as sent:
            async for line in sent.raise_for_status().aiter_lines():
                message = json.loads(line.removeprefix("data:")) if line else {"msg": ""}
                if message.get("success") is False:
                    raise EventFailed(message)
                data = message.get("output", {}).get("data")
                if message["msg"] == "process_generating":
                    values = data if values is None else list(map(apply_diff, values, data))
                    yield values
                elif message["msg"] == "process_completed" and values is None:
                    yield data

    async def chat_of(self, run_id):
        if run_id in getattr(self, "last_chat", ""):
            return self.last_chat
        return (await self.click("open", run_id))["chat"]

    async def watch(self, run_id):
        """What the page is sent for a run: the verdict's HTML, and that of each column's last message."""
        (await self.join("watch", [await self.chat_of(run_id), [], "raw"])).raise_for_status()
        ended = False
        try:
            async with aclosing(self.outputs()) as outputs:
                async for verdict, _, _, *columns in outputs:
                    yield verdict, [[part["text"] for part in one[-1]["content"]] for one in columns if one]
            ended = True
        finally:
            if not ended:  # as when the tab is closed
                self.session = secrets.token_hex(6)

    async def panel(self, run_id, name):
        return (await self.act("evidence", on_show=run_id, panel=name))["evidence"]

    async def finished(self, run_id):
        """Watch a run to its end, and return its JSON."""
        async for _ in self.watch(run_id):
            pass
        return await self.stored(run_id)

    async def stored(self, run_id):
        return (await self.http.get(f"runs/{run_id}")).raise_for_status().json()
