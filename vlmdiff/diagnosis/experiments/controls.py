"""When no known step explains the answer: narrowing down where the difference lies."""

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.causes import chat_template, image_size, model, sampling
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.experiments.search import Search
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Cause
from vlmdiff.transforms.overrides import Overrides

_BRIEF = Overrides(decoding={"max_tokens": 16})
_NO_IMAGES = Overrides(messages=("no_images",))
_OWN_SYSTEM = Overrides(system="Answer the question.")


async def without_images(harness: Harness, search: Search, before: Replay) -> tuple[bool | None, int]:
    """Whether the drift stays with text alone (None if that is unclear), and the experiment's index."""
    harness.begin("Asking without the images")
    description = "Asked the same without images, and replayed that answer."
    try:
        answer = await harness.ask(harness.case.candidate, sampling.GREEDY, _BRIEF, _NO_IMAGES)
        job = await search.applied(await harness.job(_NO_IMAGES), search.steps)
        replay = await harness.replay(
            harness.with_inputs_of(job, answer) if harness.can("transplant") else job, answer
        )
    except EngineError as error:
        return None, harness.record("control", description, error=error)
    stays = None if replay.level == "unsure" else replay.level == "fault"
    return stays, harness.record("control", description, before, replay)


async def of_the_length(harness: Harness, before: Replay) -> Symptom:
    """The engine counted another number of prompt tokens. Are they in the text, or in the images?"""
    case, candidate = harness.case, harness.case.candidate
    extra = (candidate.result.prompt_token_count or 0) - (harness.reference.result.prompt_token_count or 0)
    if (
        extra > 0
        and candidate.conversation.system is None
        and (symptom := await _default_system(harness, before))
    ):
        return symptom
    cause: Cause = "chat_template"
    tested: tuple[int, ...] = ()
    if images := sum(1 for _ in candidate.conversation.images()):
        harness.begin("Counting the prompt without the images")
        answer = await harness.ask(candidate, _NO_IMAGES, Overrides(decoding={"max_tokens": 1}))
        actual = answer.prompt_token_count or 0
        expected = len((await harness.prepare(await harness.job(_NO_IMAGES))).prompt_token_ids or ())
        counted = f"Without images, {candidate.who} counts {actual:,} tokens and the reference {expected:,}."
        tested = (harness.record("control", counted),)
        if actual == expected and abs(extra) > 2 * images:  # more than a newline on each side
            cause = "image_size"
    summary = (
        f"{candidate.who}'s prompt has {abs(extra):,} {'more' if extra > 0 else 'fewer'} tokens than "
        f"{harness.reference.who}'s, in the {'images' if cause == 'image_size' else 'text'}."
    )
    fix = candidate.fix(cause, image_size.ADVICE if cause == "image_size" else chat_template.ADVICE)
    return Symptom(case.finding(cause, summary, fix, status="suspected").replace(experiments=tested))


async def _default_system(harness: Harness, before: Replay) -> Symptom | None:
    """Whatever its words, a default system prompt gives way to one in the request."""
    case, candidate = harness.case, harness.case.candidate
    harness.begin("Sending a system message of our own")
    answer, job = (
        await harness.ask(candidate, sampling.GREEDY, _BRIEF, _OWN_SYSTEM),
        await harness.job(_OWN_SYSTEM),
    )
    same_length = answer.prompt_token_count == len((await harness.prepare(job)).prompt_token_ids or ())
    after = await harness.replay(job, answer, like=before) if same_length else None
    proven = after is not None and after.accounts_for(before)
    outcome = "the prompts have one length" if same_length else "the lengths still differ"
    index = harness.record(
        "repair", f"Sent both a system message: {outcome}.", before, after, explains=proven
    )
    if not same_length:
        return None
    summary = f"{candidate.who} adds a system prompt of its own when the request has none."
    advice = f"Send a system message with each request. {candidate.fix('chat_template', '')}".strip()
    return Symptom(case.finding("chat_template", summary, advice, status="suspected")).tested(index, proven)


def what_is_left(
    case: Case, inputs_given: bool, in_language: bool | None, tested: tuple[int, ...]
) -> list[Symptom]:
    """`inputs_given` is whether the reference was replayed on the engine's own prompt IDs."""
    candidate, reference = case.candidate, case.reference.who if case.reference else ""
    pixels_known = not case.has_images or case.both_saw("pixels")
    all_seen = pixels_known and (inputs_given or model.inputs_agree(case))
    symptoms = []
    if not pixels_known and not in_language:
        summary = f"{candidate.who} may change the image in a way that was not among those tried."
        fix = "Have it show its pixels: let vlmdiff launch it, or use a script backend."
        symptoms.append(
            Symptom(case.finding("image_pixels", summary, fix, status="suspected"), decisive=False)
        )
    where = {
        True: "with text alone too: its language model differs",
        False: "only with images: its vision model may differ",
        None: "by more than rounding",
    }[in_language]
    summary = f"{case.who} computes other logprobs than {reference}{' from the same inputs' * all_seen}, "
    summary += f"{where}."
    if not case.both_saw("prompt_token_ids"):
        summary += " A hidden prompt of the same length would look the same."
    finding = case.finding(
        "model",
        summary,
        candidate.fix("model", model.ADVICE),
        *model.differences(case),
        status="observed" if all_seen else "suspected",
    )
    return [*symptoms, Symptom(finding.replace(experiments=tested), decisive=all_seen)]
