"""The conversation was rendered into another prompt."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from vlmdiff.diagnosis.case import Case, ColumnEvidence, Hypothesis, Symptom
from vlmdiff.diagnosis.causes import image_order, truncation
from vlmdiff.diagnosis.differences import prompts
from vlmdiff.diff.alignment import special_texts, words
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.transforms.message_steps import STEPS
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Have the server use the model's own chat template, with no default system prompt."
_PRINTED_LIST = re.compile(r"""\[\{["'](type|text)["']: ["']""")
_AS_STRINGS = Overrides(messages=("as_strings",))
_PRINTED = "pasted a list-form message into the prompt as Python prints it"
_EMPTY_SYSTEM = "added an empty system message"
_USUAL_SYSTEMS = {
    "the usual default system prompt": "You are a helpful assistant.",
    "Qwen's default system prompt": "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
}


class _Action(NamedTuple):
    text: str
    repair: Overrides | None = None
    advice: str = ""


def observe(case: Case) -> Iterator[Symptom]:
    candidate, difference = case.candidate, case.once(prompts.difference)
    against, changes = case.reference.who if case.reference else "", difference.text or []
    action, decisive = _alone(case), True
    if difference.in_wording and case.reference:
        if not _only_moved(case, case.reference.result.prompt or ""):
            action = action or _named(case, changes, against)
    elif difference.text is None and not _others_show_theirs(case) and (own := _own_template(case)):
        against, changes = "the model's own template", _changes_from(case, own)
        if changes and not action and not _only_moved(case, own):
            action, decisive = _named(case, changes, against), False  # our rendering is not the engine's
    evidence = [change.described(against, candidate.who) for change in changes[:4]]
    if not action and not difference.text and not difference.cut:
        marks = [c for c in difference.ids or () if c.only_special and not (c.frames_image or c.holds_image)]
        evidence = [prompts.described_ids(case, change) for change in marks[:3]]
        action = _Action(f"put other special tokens around the prompt than {against} did") if marks else None
    if action:
        fix = action.advice or candidate.fix("chat_template", ADVICE)
        finding = case.finding(
            "chat_template",
            f"{case.who} {action.text}.",
            fix,
            *(evidence or _quoted_alone(case)),
            status="observed" if decisive else "suspected",
            repair=action.repair,
            columns=case.everyone,
        )
        yield Symptom(finding, decisive, part="prompt")
    elif symptom := _by_count(case):
        yield symptom


def _changes_from(case: Case, other: str) -> list[prompts.TextChange]:
    bos = (case.candidate.vocabulary and case.candidate.vocabulary.bos) or ""
    pair = (text.removeprefix(bos) for text in (other, case.result.prompt or ""))
    return prompts.text_changes(next(pair), next(pair), special_texts(case.result))


def _others_show_theirs(case: Case) -> bool:
    """Then the reference is examined through them."""
    others = (result for result in case.run.results if result.backend != case.candidate.name)
    return case.candidate.name == case.run.reference and any(result.seen("prompt") for result in others)


def _own_template(case: Case) -> str | None:
    own = prompts.own_renderings(case) if case.result.seen("prompt") else []
    return own[-1] if own and case.result.prompt not in own else None


def _alone(case: Case) -> _Action | None:
    """Faults that need nothing to compare with."""
    candidate, layout = case.candidate, case.once(prompts.layout)
    ids = candidate.result.prompt_token_ids if candidate.result.seen("prompt_token_ids") else None
    bos = candidate.vocabulary and candidate.vocabulary.bos
    if ids and bos and [prompts.piece(case, token) for token in ids[:2]] == [bos, bos]:
        return _Action("began the prompt with two BOS tokens")
    if layout is None:
        return None
    if _PRINTED_LIST.search(candidate.result.prompt or "") and not any(
        _PRINTED_LIST.search(message.text) for message in candidate.conversation.messages
    ):
        if not _reads_strings(candidate):
            return _Action(_PRINTED)
        return _Action(_PRINTED, _AS_STRINGS, "Send assistant and system content as a string, not as a list.")
    own = prompts.own_renderings(case)
    if (
        layout.missing
        and own
        and candidate.result.prompt == own[0]
        and not prompts.layout_of(candidate, own[-1]).missing
    ):
        return _Action(
            "left a message's text out of the prompt: the model's template reads only list-form content",
            Overrides(messages=("as_lists",)),
            'Send content as [{"type": "text", "text": ...}], not as a string.',
        )
    if any(said.role == "system" for said in layout.missing):
        return _Action("left out or replaced the system message")
    if layout.missing and layout.missing == layout.said:
        return _Action("left the conversation's text out of the prompt")
    return None


def _reads_strings(candidate: ColumnEvidence) -> bool:
    """A template that only loops over parts drops a string's text, so strings would be no fix."""
    as_strings = Conversation(messages=STEPS["as_strings"](candidate.conversation.messages))
    rendered = candidate.vocabulary.render(as_strings) if candidate.vocabulary else None
    return rendered is None or not prompts.layout_of(candidate, rendered).missing


def _quoted_alone(case: Case) -> list[str]:
    prompt, layout = case.result.prompt or "", case.once(prompts.layout)
    printed = [
        f"In the prompt: {prompt[m.start() : m.start() + 90]!r}" for m in _PRINTED_LIST.finditer(prompt)
    ]
    return (printed or [f"Missing: {prompts.quoted(s.text)}" for s in (layout.missing if layout else ())])[:3]


def _only_moved(case: Case, other: str) -> bool:
    """Whether moved or dropped parts, which are causes of their own, are all of the difference."""
    if not any(s.part == "prompt" for cause in (image_order, truncation) for s in cause.observe(case)):
        return False
    specials = special_texts(*case.run.results)
    extra = Counter(words(case.result.prompt or "", specials)) - Counter(words(other, specials))
    return all(word in specials or not word.strip() for word in extra)


def _named(case: Case, changes: list[prompts.TextChange], against: str) -> _Action:
    reference, candidate = (
        "".join(side) for side in zip(*((c.reference, c.candidate) for c in changes), strict=True)
    )
    prompt, specials = case.result.prompt or "", special_texts(*case.run.results)
    in_theirs, in_ours = ("system" in text.lower() for text in (candidate, reference))
    if case.candidate.conversation.system is None and in_theirs != in_ours:
        owner = prompt if in_theirs else case.reference and case.reference.result.prompt
        text = _system_text(owner or "", specials)
        repair = None if text is None else Overrides(system=text)
        advice = "Send the same system message to both, explicitly, so that neither adds its own."
        if in_ours:
            return _Action(f"added no system message, where {against} adds one by default", repair, advice)
        return _Action(
            _EMPTY_SYSTEM if text == "" else "added a system prompt that the request lacks", repair, advice
        )
    if not (reference + candidate).strip():
        return _Action(f"rendered other whitespace into the prompt than {against} did")
    if len(changes) == 1 and not candidate and changes[0].at >= len(prompt) - 1:
        return _Action("left out the generation prompt, which tells the model that it is its turn")
    return _Action(f"rendered another prompt than {against} did")


def _system_text(prompt: str, specials: set[str]) -> str | None:
    """What stands between the first word `system` and the next special token."""
    ends = "|".join(map(re.escape, specials))
    match = ends and re.search(rf"system\b:?[ \n]?(.*?)(?:{ends})", prompt, re.IGNORECASE | re.DOTALL)
    return match[1] if match else None


def _by_count(case: Case) -> Symptom | None:
    """A count of prompt tokens is often all that a server gives away."""
    candidate, reference, difference = case.candidate, case.reference, case.once(prompts.difference)
    if reference is None or difference.ids is not None or difference.text:
        return None
    expected, actual = reference.result.prompt_token_count, candidate.result.prompt_token_count
    if not expected or not actual or expected == actual:
        return None
    of_images = sum(
        token in reference.result.image_token_ids for token in reference.result.prompt_token_ids or ()
    )
    counted = f"{case.who} counted {actual:,} prompt tokens and {reference.who} {expected:,}"
    if of_images and (difference.text == [] or abs(actual - expected) > max(30, of_images / 3)):
        fix = candidate.fix("image_size", "Give both the same limit on pixels or tiles.")
        return Symptom(
            case.finding("image_size", f"{counted}: the image's size may differ.", fix, status="suspected")
        )
    fix = candidate.fix("chat_template", ADVICE)
    return Symptom(
        case.finding("chat_template", f"{counted}: the templates may differ.", fix, status="suspected")
    )


def hypotheses(case: Case) -> Iterator[Hypothesis]:
    def by_request(
        action: str, change: Overrides, repair: Overrides | None = None, advice: str = ""
    ) -> Hypothesis:
        return Hypothesis("chat_template", action, change, repair=repair, advice=advice)

    if case.candidate.conversation.system is None:
        named = {_EMPTY_SYSTEM: "", **{f"added {name}": text for name, text in _USUAL_SYSTEMS.items()}}
        for action, text in named.items():
            advice = f'To get the same answer, send {{"role": "system", "content": "{text}"}} first.'
            yield by_request(action, Overrides(system=text), Overrides(system=text), advice)
    else:
        yield by_request("left the system message out", Overrides(system=False), Overrides(system=False))
    yield by_request(_PRINTED, Overrides(messages=("print_lists",)), _AS_STRINGS)
    yield by_request(
        "put a newline between the parts of a message", Overrides(messages=("newline_between_parts",))
    )
    yield by_request("sent every message as the user's", Overrides(messages=("all_as_user",)))
    for action, step in (("made strings into lists", "as_lists"), ("made lists into strings", "as_strings")):
        yield by_request(action, Overrides(messages=(step,)), Overrides(messages=("as_lists",)))
    vocabulary = case.candidate.vocabulary
    rewrites = {
        "ended the prompt with a newline": lambda p: p + "\n",
        "ended the prompt with a space": lambda p: p + " ",
    }
    rewrites["trimmed the end of the prompt"] = lambda p: p.rstrip()
    if vocabulary and (bos := vocabulary.bos):
        rewrites |= {
            "added a BOS token": lambda p: bos + p,
            "left out the BOS token": lambda p: p.removeprefix(bos),
        }
    whole, bare = (vocabulary and vocabulary.render(case.candidate.conversation, on) for on in (True, False))
    if whole and bare:
        rewrites["left out the generation prompt"] = lambda p: p.removesuffix(whole.removeprefix(bare))
    for action, rewrite in rewrites.items():
        yield Hypothesis("chat_template", action, rewrite=rewrite)
