"""Whether each fault has an effect and each clean case has none, judged without vlmdiff."""

from dataclasses import dataclass

import torch
from transformers.image_utils import load_image

from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.engine import Answer, Engine, is_image, parts
from benchmarks.bug_reports.own_engine.toy import Json, Tensor

NEAR_TIE, SEVERAL = 0.5, 4


@dataclass(frozen=True)
class Effect:
    right: str
    given: str
    gap: float
    """How far the float32 model prefers its token where the answers part; infinite if only text does."""
    drift: float
    clean_drift: float

    @property
    def real(self) -> bool:
        return (self.right != self.given and self.gap > NEAR_TIE) or self.drift > SEVERAL * self.clean_drift


def float32_logprobs(request: Json, ids: list[int]) -> Tensor:
    """transformers' logprobs for these answer tokens, from its own template, loader and model."""
    processor, messages = toy.processor(), request["messages"]
    urls = [part["image_url"]["url"] for message in messages for part in parts(message) if is_image(part)]
    prompt = processor.tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    images = [load_image(url) if url.startswith("data:image/bmp") else url for url in urls]
    inputs = dict(processor(text=prompt, images=images or None, return_tensors="pt"))
    tail = torch.tensor([ids])
    for name, more in {
        "input_ids": tail,
        "attention_mask": tail * 0 + 1,
        "mm_token_type_ids": tail * 0,
    }.items():
        inputs[name] = torch.cat([inputs[name], more], 1)
    toy.model().model.rope_deltas = None
    with torch.inference_mode():
        return toy.model()(**inputs).logits[0, -len(ids) - 1 : -1].log_softmax(-1)


def drift(request: Json, answer: Answer) -> float:
    """The mean difference from the float32 model over each token's top 5."""
    top = torch.stack(answer.logprobs).topk(5)
    return float((float32_logprobs(request, answer.ids).gather(1, top.indices) - top.values).abs().mean())


def measure(case: Case) -> Effect:
    right, given = Engine("float32").answer(case.request), case.start().answer(case.request)
    if drift(case.request, right) > 1e-3:
        raise RuntimeError(f"{case.id}: the correct engine in float32 does not match transformers.")
    steps = zip(right.scores, right.ids, given.ids, strict=False)
    gap = next((float(scores[a] - scores[b]) for scores, a, b in steps if a != b), torch.inf)
    clean = drift(case.request, Engine().answer(case.request))
    return Effect(right.text, given.text, gap, drift(case.request, given), clean)


def check(cases: list[Case]) -> bool:
    sound = True
    for case in cases:
        effect = measure(case)
        fits = effect.real == bool(case.causes)
        sound &= fits
        figures = f"drift {effect.drift:.3f} (clean {effect.clean_drift:.3f})"
        parted = f" gap {effect.gap:.2f} {effect.given[:60]!r}" if effect.given != effect.right else ""
        print(f"{'ok ' if fits else 'BAD'} {case.id:26} {figures} {effect.right[:60]!r}{parted}")
    return sound
