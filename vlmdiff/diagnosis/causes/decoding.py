"""A setting was ignored, came from elsewhere, or means something else."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import sampler
from vlmdiff.diagnosis.differences.prompts import piece
from vlmdiff.diagnosis.replay.drift import usable_steps
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Send {value} in each request, and check the server's defaults and generation_config.json."
_PENALTIES = {"repetition_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_SAMPLERS = ("temperature", "top_k", "top_p", "min_p")
_USUAL = {"repetition_penalty": (1.05, 1.1, 1.15, 1.2, 1.3, 1.5, 2.0)} | dict.fromkeys(
    ("presence_penalty", "frequency_penalty"), (0.5, 1.0, 1.5, 2.0)
)


def observe(case: Case) -> Iterator[Symptom]:
    candidate, asked = case.candidate, case.candidate.decoding
    names = (*_PENALTIES, *(() if asked.greedy else _SAMPLERS))
    ignored = [n for n, s in candidate.result.caveats(asked).items() if s.how == "unsupported" and n in names]
    for name in ignored:
        neutral = Decoding.model_fields[name].default
        summary = f"{case.who} does not support {name}, and answered without it."
        yield _without(case, summary, {name: neutral}, Overrides(decoding={name: neutral}))
    if used := {n: value for n, value in candidate.departures.items() if n in names and n not in ignored}:
        wanted = ", ".join(f"{name}={getattr(asked, name)}" for name in used)
        summary = f"{case.who} decoded with {', '.join(f'{n}={v:g}' for n, v in used.items())}, not {wanted}."
        finding = case.finding("decoding", summary, candidate.fix("decoding", ADVICE, wanted))
        yield Symptom(finding, imitation=Overrides(decoding=used))
    elif not ignored:
        yield from _by_penalised_choices(case) if asked.penalised else _by_choices(case)
    yield from _by_length(case)


def _without(case: Case, summary: str, neutral: dict[str, float], imitation: Overrides | None) -> Symptom:
    fix = f"Compare with {', '.join(f'{name}={value:g}' for name, value in neutral.items())} on every engine."
    finding = case.finding(
        "decoding", summary, fix, repair=Overrides(decoding=neutral), columns=case.everyone
    )
    return Symptom(finding, imitation=imitation)


def _by_length(case: Case) -> Iterator[Symptom]:
    candidate, result, asked = case.candidate, case.result, case.candidate.decoding.max_tokens
    count = result.completion_token_count or (len(result.token_ids or ()) if result.seen("token_ids") else 0)
    fix = candidate.fix("decoding", ADVICE, f"max_tokens={asked}")
    # Engines differ by one in whether the last token counts.
    if count and result.finish_reason == "length" and count < asked - 1:
        summary = f"{case.who} stopped at {count:,} tokens of the {asked:,} allowed: "
        summary += "it has a cap of its own, or its context is full."
    elif count > asked + 1 and not result.reasoning:
        summary = f"{case.who} gave {count:,} tokens, past the limit of {asked:,}."
    else:
        return
    yield Symptom(case.finding("decoding", summary, fix), imitation=Overrides(decoding={"max_tokens": count}))


def _misses(case: Case, decoding: Decoding, counts_prompt: bool = True) -> int | None:
    """How many tokens `decoding` would not have chosen. None when the logits are not known."""
    steps, replay = usable_steps(case.result), case.replay
    normalisers: list[float] = []
    if decoding.repetition_penalty != 1:
        known = [one.normaliser for one in replay.scored] if replay and replay.level == "noise" else []
        normalisers = [value for value in known if value is not None][: len(steps)]
        if not steps or len(normalisers) < len(steps):
            return None
    return len(
        sampler.non_greedy_choices(steps, decoding, _prompt(case) if counts_prompt else (), normalisers)
    )


def _prompt(case: Case) -> tuple[int, ...]:
    reference = case.reference and case.reference.result.prompt_token_ids
    return case.result.prompt_token_ids or reference or ()


def _by_choices(case: Case) -> Iterator[Symptom]:
    found = case.once(sampler.unexplained)
    if not found or sampler.held_back_end(case) or sampler.forced_into_json(case):
        return
    candidate, steps, first = case.candidate, usable_steps(case.result), found[0]
    evidence = (
        f"At token {first.at + 1} it chose {piece(case, steps[first.at].id)!r}, which its own logprobs put "
        f"{first.margin:.2f} below {piece(case, first.passed_over)!r}."
    )
    fits = (
        {name: value}
        for name, values in _USUAL.items()
        for value in values
        if _misses(case, candidate.decoding.replace(**{name: value})) == 0
    )
    said_before = all(d.passed_over in (*_prompt(case), *(step.id for step in steps[: d.at])) for d in found)
    penalty = next(fits, None) if said_before else None
    why = (
        "as a penalty that was not asked for would"
        if said_before
        else "as sampling, or a banned or biased token, would"
    )
    summary = f"{case.who} passed over its likeliest token {len(found)} time{'s' * (len(found) > 1)}, {why}."
    fix = candidate.fix("decoding", ADVICE, "repetition_penalty=1.0" if said_before else "temperature=0")
    fitting = [
        f"{name}={value:g} would choose every token as it did." for name, value in (penalty or {}).items()
    ]
    finding = case.finding("decoding", summary, fix, evidence, *fitting)
    yield Symptom(finding, imitation=Overrides(decoding=penalty) if penalty else None)


def _by_penalised_choices(case: Case) -> Iterator[Symptom]:
    asked = case.candidate.decoding
    if not asked.greedy or asked.constrained or not _misses(case, asked):
        return
    neutral = {name: value for name, value in _PENALTIES.items() if getattr(asked, name) != value}
    if _misses(case, asked.replace(**neutral)) == 0:
        yield _without(
            case, f"{case.who} ignored {' and '.join(neutral)}.", neutral, Overrides(decoding=neutral)
        )
    elif _misses(case, asked, counts_prompt=False) == 0:
        summary = f"{case.who}'s repetition penalty leaves out the prompt's tokens, which others count."
        yield _without(case, summary, neutral, None)
    else:
        yield _without(
            case, f"{case.who} applied {' and '.join(neutral)} with another meaning.", neutral, None
        )
