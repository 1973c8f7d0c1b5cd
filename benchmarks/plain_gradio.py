"""The baseline for compare_speed: a plain Gradio app with three chatbots.

`answer` yields each token. `throttled` yields ten times a second, as vlmdiff does.
"""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from functools import partial

import gradio as gr
import httpx

client = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None), trust_env=False)


def chat_body(question: str) -> dict[str, object]:
    messages = [{"role": "user", "content": question}]
    return {"messages": messages, "stream": True, "max_tokens": 512, "logprobs": True, "top_logprobs": 5}


async def read_tokens(url: str, question: str, column: int, tokens: asyncio.Queue) -> None:
    async with client.stream("POST", f"{url}/v1/chat/completions", json=chat_body(question)) as response:
        async for line in response.aiter_lines():
            for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                if text := choice["delta"].get("content"):
                    tokens.put_nowait((column, text))
    tokens.put_nowait((column, None))


def main(port: int, urls: list[str]) -> None:
    async def answer(question: str, seconds: float = 0) -> AsyncIterator[list]:
        due = 0.0
        tokens, answers, left = asyncio.Queue(), [""] * len(urls), len(urls)
        readers = [asyncio.create_task(read_tokens(url, question, i, tokens)) for i, url in enumerate(urls)]
        while left:
            column, text = await tokens.get()
            if text is None:
                left -= 1
            else:
                answers[column] += text
            if not left or (text and time.monotonic() >= due):
                due = time.monotonic() + seconds
                yield [[{"role": "assistant", "content": said}] for said in answers]
        await asyncio.gather(*readers)

    with gr.Blocks(analytics_enabled=False) as blocks:
        with gr.Row():
            bots = [gr.Chatbot(elem_classes="answer") for _ in urls]
        question = gr.Textbox("Read the invoice.")
        for name, seconds in (("answer", 0), ("throttled", 0.1)):
            send = partial(answer, seconds=seconds)
            gr.Button(name, elem_id=name).click(send, question, bots, api_name=name, concurrency_limit=None)
    theme = gr.themes.Base(font=["sans-serif"], font_mono=["monospace"])
    blocks.launch(
        server_name="127.0.0.1", server_port=port, quiet=True, max_threads=200, theme=theme, run_history=False
    )


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
