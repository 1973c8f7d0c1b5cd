"""What /v1/chat/completions adds before the first token: python -m benchmarks.traffic_delay

OpenAI's client streams from a simulated engine, directly and through vlmdiff in turn, with a 448x448 JPEG.
vlmdiff checks an API token, logs every request and asks two more engines in the background.
"""

import argparse
import base64
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

from benchmarks.batch_speed import messages, write_cases
from tests.support.server import App
from tests.support.simulated import Simulator
from tests.support.team import add_accounts

TARGET_MS = 30


def first_token(client: openai.OpenAI, image: bytes) -> float:
    asked = messages(f"data:image/jpeg;base64,{base64.b64encode(image).decode()}", "Describe it.")
    began = time.perf_counter()
    chunks = client.chat.completions.create(model="a", messages=asked, stream=True)
    times = [time.perf_counter() for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]
    return 1000 * (times[0] - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=60)
    parser.add_argument("--clients", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Simulator() as simulator:
        folder, engine = Path(scratch), {"tokens": 30, "rate": 100}
        images = [(folder / case["image"]).read_bytes() for case in write_cases(folder, options.requests)]
        config = "".join(simulator.backend(name, **engine) for name in "abc")
        with App(folder / "app", config, {"VLMDIFF_ACCESS": "accounts"}) as app:
            key = add_accounts(app, shop="member")["shop"]["Authorization"].removeprefix("Bearer ")
            medians = []
            for name, url in (("direct", simulator.url(**engine)), ("through vlmdiff", app.url)):
                http = openai.DefaultHttpxClient(trust_env=False)
                client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, http_client=http)
                with ThreadPoolExecutor(options.clients) as pool:
                    times = list(pool.map(first_token, [client] * len(images), images))
                medians.append(statistics.median(times))
                print(
                    f"{name}: median {medians[-1]:.1f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms"
                )
    print(f"It adds {medians[1] - medians[0]:.1f} ms at the median; the target is {TARGET_MS}.")
    raise SystemExit(medians[1] - medians[0] > TARGET_MS)


if __name__ == "__main__":
    main()
