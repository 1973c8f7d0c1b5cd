"""A simulated worker that gives very long answers at once, so that only the app's work is timed.

It is no model. `python -m benchmarks.large_inputs.long_worker PORT FOLDER` answers with the tokens of
FOLDER/answer.txt. With the processor option `parts_at`, it gives other tokens from that position on.
"""

import random
import sys
from pathlib import Path

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from backends.workers.server import Channel, Json, serve

TOKEN = "benchmark"
_OUTLIERS_APART = 997


class LongWorker:
    def __init__(self, folder: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.answer = self.tokenizer.encode((folder / "answer.txt").read_text("utf-8")).ids
        self.size = self.tokenizer.get_vocab_size()
        self.info = {"engine": "transformers", "model": str(folder), "dtype": "bfloat16", "device": "cpu"}

    def _top(self, best: int, chance: random.Random, error: float = 0) -> list[list[float]]:
        noise = (error + chance.random() / 1000 for _ in range(5))
        return [[(best + 7 * rank) % self.size, -0.25 - 2 * rank - one] for rank, one in enumerate(noise)]

    def prepare(self, job: Json, channel: Channel) -> None:
        prompt = job["messages"][-1]["content"][0]["text"]
        channel.send(evidence={"prompt": prompt, "prompt_token_ids": self.tokenizer.encode(prompt).ids})

    def generate(self, job: Json, channel: Channel) -> None:
        self.prepare(job, channel)
        at = job["processor"].get("parts_at", len(self.answer))
        # Tokens that part in the middle of a character would not decode.
        while self.tokenizer.decode(self.answer[:at]).endswith("\N{REPLACEMENT CHARACTER}"):
            at += 1
        tokens = self.answer[:at] + self.answer[: len(self.answer) - at]
        text, chance = DecodeStream(), random.Random(at)
        for place, token in enumerate(tokens):
            top = self._top(token, chance)
            if place > at and place % _OUTLIERS_APART == 0:
                top[1][1] = -40
            piece = text.step(self.tokenizer, token) or ""
            channel.send(delta={"text": piece, "token_ids": [token], "steps": [[token, top[0][1], top]]})
        channel.send(evidence={"finish_reason": "length", "completion_token_count": len(tokens)})

    def score(self, job: Json, channel: Channel) -> None:
        """Now and then it prefers another token, which makes an outlier."""
        scored, chance = [], random.Random(0)
        for place, (token, asked) in enumerate(zip(job["token_ids"], job["candidates"], strict=True)):
            top = self._top(token, chance, 0.01 * (job["precision"] != "float32"))
            own = top[0][1]
            if place > len(self.answer) // 2 and place % _OUTLIERS_APART == 0:
                top[0][0], top[1][0], own = top[1][0], token, top[1][1]
            known = dict(top)
            scored.append([[token, own, top], [[one, known.get(one, -20.0)] for one in asked], 12.5])
        channel.send(scored=scored)


if __name__ == "__main__":
    serve(lambda _: LongWorker(Path(sys.argv[2])), "127.0.0.1", int(sys.argv[1]), TOKEN)
