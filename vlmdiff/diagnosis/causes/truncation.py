"""Part of the prompt never reached the model."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Hypothesis, Symptom
from vlmdiff.diagnosis.differences import prompts
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Raise the server's context length, turn its truncation off, and send the whole conversation."


def observe(case: Case) -> Iterator[Symptom]:
    fix = case.candidate.fix("truncation", ADVICE)
    if cut := case.once(prompts.difference).cut:
        lost = sum(span.length for span in cut.reference) - sum(span.length for span in cut.candidate)
        summary = f"{case.who} dropped {lost:,} tokens from the prompt, from token {cut.at + 1:,} on."
        yield Symptom(
            case.finding("truncation", summary, fix, prompts.described_ids(case, cut)), part="prompt"
        )
    elif dropped_turns(case) and (layout := case.once(prompts.layout)):
        lost_texts = (f"Missing: {one.role} {prompts.quoted(one.text)}" for one in layout.missing[:3])
        summary = f"{case.who} dropped the start of the conversation."
        yield Symptom(case.finding("truncation", summary, fix, *lost_texts), part="prompt")


def dropped_turns(case: Case) -> bool:
    layout = case.once(prompts.layout)
    return bool(layout and layout.lacks_the_start and case.result.prompt not in prompts.own_renderings(case))


def hypotheses(case: Case) -> Iterator[Hypothesis]:
    last_turn = Overrides(messages=("last_turn_only",))
    yield Hypothesis("truncation", "dropped the earlier turns", last_turn, repair=last_turn, advice=ADVICE)
    if count := case.result.prompt_token_count:
        for end, keep in (("last", slice(-count, None)), ("first", slice(count))):
            action = f"kept only the {end} {count:,} tokens of the prompt"
            yield Hypothesis("truncation", action, keep=keep, advice=ADVICE)
