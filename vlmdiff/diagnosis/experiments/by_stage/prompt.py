"""The search in the template and the tokens."""

from contextlib import suppress
from dataclasses import replace

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.evidence import own_chat
from vlmdiff.diagnosis.experiments import controls, repairs
from vlmdiff.diagnosis.experiments.controls import Control
from vlmdiff.diagnosis.experiments.search import Outcome, Search
from vlmdiff.diagnosis.experiments.trials import Trial, excess
from vlmdiff.diagnosis.faults import prompt, prompt_edits
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

_FIRST_EDITS = 3


async def truncation(search: Search) -> Outcome | None:
    """A template can leave out the very tokens that a cut would. Only a cut keeps the count from growing."""
    before, harness = search.before, search.harness
    if before.excess >= -1 or search.case.both_saw("prompt_token_ids"):
        return None
    length, capped = len(before.inputs.ids), None
    if search.case.can_ask:
        with harness.attempt("control", say("Asking again, with a longer text")):
            answer = await search.trials.ask(requests.longer(before.request, requests.ASKS_FOR_MORE[0]))
            capped = answer.prompt_token_count == before.answer.prompt_token_count
            description = say(
                "Asked again, with a longer text: its count of prompt tokens stays the same."
                if capped
                else "Asked again, with a longer text: its count of prompt tokens grows.",
            )
            search.experiments += (harness.record("control", description, explains=capped),)
    if capped is False:
        return None
    if found := await search.guess(prompt.of_truncation(length, length + before.excess)):
        return found
    return search.suspecting(difference("dropped_tokens", reference=-before.excess)) if capped else None


async def text_alone(search: Search) -> Outcome | None:
    """Sends the control with no images, which the later stages read."""
    before = search.before
    text = await search.send(controls.TEXT_ALONE) if search.case.has_images else before
    if text and text is not before:
        if tokenizer := await _other_tokens(search, text):
            return tokenizer
        if text.clean and text.excess == before.excess:
            search.trials.usage_offset = text.excess
        elif text.excess and not before.excess:
            text = None  # text alone gets a prompt of its own, and says nothing of this request
    search.text = text
    return None


async def _other_tokens(search: Search, text: Trial) -> Outcome | None:
    """For a server that shows IDs only without images. `text` is that control, replayed on those IDs."""
    case, answer = search.case, text.answer
    if case.both_saw("prompt_token_ids") or not (answer.seen("prompt") and answer.seen("prompt_token_ids")):
        return None
    no_ids = answer.replace(provenance=answer.provenance | {"prompt_token_ids": "unavailable"})
    inputs = await search.trials.inputs(text.request, text.faults, no_ids)
    own = replace(text, inputs=inputs, replay=await search.trials.score(inputs, answer))
    if not text.replay.accounts_for(own.replay):
        return None
    description = say("Replayed that answer on the reference's tokens, and then its own: the drift falls.")
    index = search.harness.record("imitate", description, own.replay, text.replay, explains=True)
    return Outcome(suspects=[Symptom(difference("other_tokens"), experiments=(*search.experiments, index))])


async def template(search: Search) -> Outcome | None:
    return await in_the_template(search, search.before, search.text)


async def in_the_template(search: Search, before: Trial, text: Trial | None) -> Outcome | None:
    """`text` is the control with no images. A fault that shows there is looked for there, at less cost."""
    if not search.trials.prompt_hidden:
        return None
    alone = [text] if text and text is not before and not text.clean else []
    if found := await _added_by_chat(search, before):
        return found
    for ground in (*alone, before):
        if found := await search.guess(prompt.of_messages(ground.request), ground=ground):
            return found
    if found := await _between_parts(search, before):
        return found
    if not (text and not text.excess) and (found := await _own_system(search, (*alone, before)[0])):
        return found
    if before.replay.only_outliers and not before.excess:
        return None
    images = sum(1 for _ in before.request.conversation.images())
    near_images = 0 < abs(before.excess) <= thresholds.USUAL_MARKERS * images
    whole = [before] if near_images or not text or text is before or text.excess else []
    for ground in (*alone, *whole):
        if found := await _edits(search, ground, before):
            return found
    return await _with_a_miscount(search, alone[0]) if alone else None


async def _with_a_miscount(search: Search, text: Trial) -> Outcome | None:
    """A server's count of prompt tokens may be off by one as well."""
    if not text.excess or search.trials.usage_offset:
        return None
    for offset in (1, -1):
        search.trials.usage_offset = offset
        if found := await search.guess(prompt.of_messages(text.request), ground=text):
            return found
    search.trials.usage_offset = 0
    return None


async def _edits(search: Search, ground: Trial, whole: Trial) -> Outcome | None:
    """One edit, or else two: the second is added to the few that lower the drift most.

    `ground` may be `whole` without its images. An edit that gives the token counts of both comes first.
    """
    trials, reference = search.trials, search.harness.reference
    vocabulary = reference.vocabulary
    if vocabulary is None or not ground.inputs.ids:
        return None
    cued, bare = (reference.render(ground.request.conversation, on) or "" for on in (True, False))
    edits = prompt_edits.edits(ground.inputs.ids, vocabulary, cued.removeprefix(bare) if bare else "")
    singles = {edit: prompt.of_edits([edit], vocabulary) for edit in edits}
    of_both = [one for one in singles.values() if whole is not ground and await trials.counts(whole, one)]
    found = await search.guess(of_both, ground=ground) or await search.guess(singles.values(), ground=ground)
    if found or not (
        ground.replay.by_logprobs and abs(ground.excess) > 1 and search.harness.can("transplant")
    ):
        return found
    drifts = {}
    for edit, single in singles.items():
        with suppress(EngineError):
            inputs = await trials.inputs(ground.request, (*ground.faults, single), ground.answer)
            if 0 < excess(ground.answer, inputs) / ground.excess < 1:
                drifts[edit] = (await trials.score(inputs, ground.answer, floor=False)).drift
    closer = sorted((edit for edit in drifts if drifts[edit] < ground.replay.drift), key=drifts.__getitem__)
    pairs = {frozenset((a, b)): [a, b] for a in closer[:_FIRST_EDITS] for b in drifts if a != b}
    return await search.guess((prompt.of_edits(pair, vocabulary) for pair in pairs.values()), ground=ground)


async def _added_by_chat(search: Search, before: Trial) -> Outcome | None:
    """What the model's own chat method adds to the checkpoint's template, a request can send to both."""
    gap = search.case.once(own_chat.gap)
    if not (gap and gap.repair and before.excess < 0):
        return None
    repair = repairs.by_overrides(search.trials, say("with what the model's chat method adds"), gap.repair)
    after = await search.repaired(repair, before)
    if not (after and abs(after.excess) <= 1 and after.accounts_for(before)):
        return None
    kind = "other_prompt" if gap.repair.system is None else "no_default_system"
    return search.by_repair(difference(kind), repair)


async def _between_parts(search: Search, before: Trial) -> Outcome | None:
    """What a server puts between parts shows without images only if the texts stay apart.

    It may do that only between two texts, so a fault must also give the count of the request as it is.
    """
    apart = before.request.with_overrides(Overrides(messages=("no_images",)))
    texts = [len(one.parts) for one in requests.text_only(before.request).conversation.messages]
    if not before.excess or all(
        len(m.parts) <= n for m, n in zip(apart.conversation.messages, texts, strict=True)
    ):
        return None
    faults = [one for one in prompt.of_messages(before.request) if await search.trials.counts(before, one)]
    control = Control(say("without the images, and its texts apart"), lambda _: apart)
    ground = await search.send(control, before) if faults else None
    return await search.guess(faults, ground=ground) if ground and not ground.clean else None


async def _own_system(search: Search, ground: Trial) -> Outcome | None:
    """A default system prompt, whatever its words, gives way to one that is sent."""
    if ground.excess < thresholds.SHORTEST_SYSTEM or ground.request.conversation.system is not None:
        return None
    repair = repairs.by_overrides(search.trials, say("with a system message"), repairs.OWN_SYSTEM)
    after = await search.repaired(repair, ground)
    gone = after and abs(after.excess) <= 1 and after.accounts_for(ground)
    return search.by_repair(difference("unknown_system"), repair) if gone else None


async def needs_no_image(search: Search) -> Outcome | None:
    """Drift that shows with text alone clears every stage of the image. No fault in the prompt fits it."""
    before, text, hidden = search.before, search.text, search.trials.prompt_hidden
    if not (text and (text.faulty or text is before)):
        return None
    if text.answer.seen("prompt_token_ids") and not hidden:
        return await search.the_model("text_alone")
    if not hidden:  # it shows its text, and not what its tokenizer makes of that
        tokenizer = difference("hidden_tokens", candidate=text.excess)
        if text.excess:
            return search.suspecting(tokenizer)
        return await search.the_model("text_alone_unseen", tokenizer)
    counted = before if before.excess else text
    expected = len(counted.inputs.ids)
    length = difference("prompt_length", "", None, expected, expected + counted.excess)
    if not text.excess:
        other = length if before.excess else difference("hidden_prompt")
        return await search.the_model("text_alone_unseen", other)
    plain = await search.send(controls.PLAIN_TEXT, text)
    if plain and plain.clean and not plain.excess:
        return search.suspecting(difference("depends_on_text"))
    # No edit of one token fits, and a count that is off by one may be only the count.
    model = await search.the_model("text_alone_unseen") if abs(text.excess) == 1 else Outcome()
    return Outcome(suspects=[search.suspect(length), *model.suspects])
