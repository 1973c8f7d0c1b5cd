"""The script backend of the full view. It passes each request to the benchmark's server."""

import base64
import http.client
import json
from typing import Any

import numpy as np

SETTINGS = ["temperature", "top_k", "top_p", "min_p", "seed", "max_tokens", "stop", "stop_token_ids"]
SETTINGS += ["repetition_penalty", "presence_penalty", "frequency_penalty", "skip_special_tokens"]
SETTINGS += ["json_mode", "json_schema", "chat_template", "processor", "ignore_eos"]
PATCH = 3 * 2 * 14 * 14

options: dict[str, Any] = {}


def load(config: dict[str, Any]) -> None:
    options.update(config["options"])


def generate(messages: list[Any], images: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    connection = http.client.HTTPConnection(options["url"].removeprefix("http://"))
    try:
        connection.request("POST", "/generate", json.dumps(settings | {"messages": messages}))
        reply: dict[str, Any] = json.load(connection.getresponse())
    finally:
        connection.close()
    if "error" in reply:
        raise ValueError(reply["error"]["message"])
    reply["logprobs"] = [dict(pairs) for pairs in reply["logprobs"]]
    if "pixel_values" in reply:
        values = np.frombuffer(base64.b64decode(reply["pixel_values"]), np.float32)
        reply["pixel_values"] = values.reshape(-1, PATCH)
    return reply
