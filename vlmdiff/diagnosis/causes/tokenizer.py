"""The same prompt text, split into other tokens."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import prompts


def observe(case: Case) -> Iterator[Symptom]:
    candidate, difference = case.candidate, case.once(prompts.difference)
    if difference.cut or not difference.ids or not case.reference:
        return

    def respelled(change: prompts.IdChange) -> bool:
        expected, actual = ("".join(prompts.piece(case, span.id) for span in one) for one in change[1:3])
        return expected == actual and not change.holds_image

    # With no texts to compare, a newline beside an image is not explained by the image's size.
    framing = [c for c in difference.ids if c.frames_image and (difference.text is not None or c.holds_image)]
    changes = [c for c in difference.ids if c not in framing and not c.only_special]
    if difference.text:
        changes = [change for change in changes if respelled(change)]
    if not changes:
        return
    evidence = [prompts.described_ids(case, change) for change in changes[:3]]
    if difference.text is None and not all(map(respelled, changes)):
        summary = f"{case.who}'s prompt IDs spell another prompt than {case.reference.who}'s."
        fix = candidate.fix("chat_template", "Use the model's own chat template.")
        yield Symptom(case.finding("chat_template", summary, fix, *evidence), part="prompt")
    else:
        summary = f"{case.who} turned the same text into other tokens than {case.reference.who} did."
        fix = candidate.fix("tokenizer", "Load the same tokenizer files in both.")
        finding = case.finding("tokenizer", summary, fix, *evidence)
        yield Symptom(finding, part="prompt", follows=("chat_template",) if difference.text else ())
