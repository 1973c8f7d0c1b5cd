"""The search in the template and the tokens."""

from dataclasses import replace

from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.experiments import hypotheses, requests
from vlmdiff.diagnosis.experiments.hidden_inputs import repairs
from vlmdiff.diagnosis.experiments.hidden_inputs.panel import Found, Outcome, Panel
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.schema.job import Job
from vlmdiff.transforms.overrides import Overrides

_MARKERS_OF_AN_IMAGE = 12


async def truncated(panel: Panel, before: Trial) -> Outcome | None:
    """A template can leave out the very tokens that a cut would. Only a cut keeps the count from growing."""
    length, harness = len(before.inputs.ids), panel.harness
    if before.excess >= -1 or panel.case.both_saw("prompt_token_ids"):
        return None
    capped = None
    if panel.case.can_ask:
        with harness.attempt("control", "Asking again, with a longer text"):
            answer = await panel.trials.ask(
                requests.longer(before.request, " Look closely, and say what you see.")
            )
            capped = answer.prompt_token_count == before.answer.prompt_token_count
            outcome = "stays the same" if capped else "grows"
            description = f"Asked again, with a longer text: its count of prompt tokens {outcome}."
            panel.controls += (harness.record("control", description, explains=capped),)
    if capped is False:
        return None
    found = await panel.guess(before, hypotheses.of_truncation(length, length + before.excess))
    return found or (
        [panel.suspect(difference("dropped_tokens", reference=-before.excess))] if capped else None
    )


async def other_tokens(panel: Panel, text: Trial) -> list[Symptom]:
    """For a server that shows IDs only without images. `text` is that control, replayed on those IDs."""
    case, answer = panel.case, text.answer
    if case.both_saw("prompt_token_ids") or not (answer.seen("prompt") and answer.seen("prompt_token_ids")):
        return []
    no_ids = answer.replace(provenance=answer.provenance | {"prompt_token_ids": "unavailable"})
    inputs = await panel.trials.inputs(text.request, text.steps, no_ids)
    own = replace(text, inputs=inputs, replay=await panel.trials.score(inputs, answer))
    if not text.replay.accounts_for(own.replay):
        return []
    description = "Replayed that answer on the reference's tokens for the same text: the drift returns."
    index = panel.harness.record("imitate", description, own.replay, text.replay, explains=True)
    return [Symptom(difference("other_tokens"), experiments=(*panel.controls, index))]


async def cause(panel: Panel, before: Trial, text: Trial | None) -> Found | None:
    """`text` is the control with no images. A fault that shows there is looked for there, at less cost."""
    alone = [text] if text and text is not before and not text.clean else []
    for ground in (*alone, before):
        if found := await panel.guess(ground, hypotheses.of_messages(ground.request)):
            return found
    if found := await _between_parts(panel, before):
        return found
    if not (text and not text.excess) and (found := await _own_system(panel, (*alone, before)[0])):
        return found
    if before.replay.only_outliers and not before.excess:
        return None
    images = sum(1 for _ in before.request.conversation.images())
    near_images = 0 < abs(before.excess) <= _MARKERS_OF_AN_IMAGE * images
    whole = [before] if near_images or not text or text is before or text.excess else []
    for ground in (*alone, *whole):
        if fit := await panel.search.prompt_edit(ground, before):
            return Found.of(fit)
    if alone and alone[0].excess and not panel.search.usage_offset:  # its count may be off by one as well
        for offset in (1, -1):
            panel.search.usage_offset = offset
            if found := await panel.guess(alone[0], hypotheses.of_messages(alone[0].request)):
                return found
        panel.search.usage_offset = 0
    return None


async def _between_parts(panel: Panel, before: Trial) -> Found | None:
    """What a server puts between parts shows without images only if the texts stay apart.

    It may do that only between two texts, so a step must also give the count of the request as it is.
    """
    apart = before.request.with_overrides(Overrides(messages=("no_images",)))
    texts = [len(one.parts) for one in requests.text_only(before.request).conversation.messages]
    if not before.excess or all(
        len(m.parts) <= n for m, n in zip(apart.conversation.messages, texts, strict=True)
    ):
        return None
    steps = [one for one in hypotheses.of_messages(before.request) if await panel.search.counts(before, one)]
    ground = steps and await panel.control("without the images, and its texts apart", lambda _: apart, before)
    return await panel.guess(ground, steps) if ground and not ground.clean else None


async def _own_system(panel: Panel, ground: Trial) -> Found | None:
    """A default system prompt, whatever its words, gives way to one that is sent."""
    if ground.excess <= 2 or ground.request.conversation.system is not None:
        return None
    repair = repairs.by_overrides(panel.trials, "with a system message", repairs.OWN_SYSTEM)
    after = await panel.repaired(repair, ground)
    gone = after and abs(after.excess) <= 1 and after.accounts_for(ground)
    return panel.by_repair(difference("unknown_system"), repair) if gone else None


async def suspects(panel: Panel, before: Trial, text: Trial) -> list[Symptom]:
    """For drift that shows with text alone, and that no hypothesis accounts for."""
    if text.answer.seen("prompt_token_ids") and not panel.prompt_hidden:
        return await panel.the_model(before, "text_alone")
    if not panel.prompt_hidden:  # it shows its text, and not what its tokenizer makes of that
        tokenizer = difference("hidden_tokens", candidate=text.excess)
        if text.excess:
            return [panel.suspect(tokenizer)]
        return await panel.the_model(before, "text_alone_unseen", tokenizer)
    counted = before if before.excess else text
    expected = len(counted.inputs.ids)
    length = difference("prompt_length", "", None, expected, expected + counted.excess)
    if not text.excess:
        other = length if before.excess else difference("hidden_prompt")
        return await panel.the_model(before, "text_alone_unseen", other)
    plain = await panel.control("with plain text", _plain_text, text)
    if plain and plain.clean and not plain.excess:
        return [panel.suspect(difference("depends_on_text"))]
    # No edit of one token fits, and a count that is off by one may be only the count.
    model = await panel.the_model(before, "text_alone_unseen") if abs(text.excess) == 1 else []
    return [panel.suspect(length), *model]


def _plain_text(request: Job) -> Job:
    return requests.with_texts(request, lambda _: "Hi")
