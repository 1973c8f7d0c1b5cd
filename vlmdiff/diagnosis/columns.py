"""Pairing each column of a run with the reference, where the two can be compared."""

import itertools
from collections import Counter
from contextlib import suppress

from vlmdiff.diagnosis.case import Case, ColumnEvidence
from vlmdiff.diagnosis.evidence.image_markers import with_models_placeholders
from vlmdiff.diff.alignment import likely_image_token, prompt_spans, same_model
from vlmdiff.errors import EngineError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.backend import Fixes, Vocabulary
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say

_ALONE = say(
    "With one column, only its own prompt, stopping and decoding are checked. A transformers backend beside "
    "it would compare inputs, and replay the answer."
)


async def cases(run: Run, blobs: Blobs, pool: BackendPool) -> list[tuple[Case, str]]:
    """A case for each column, and the reason why it cannot be compared, if there is one."""
    columns = [await _evidence(run, result, pool) for result in run.results]
    reference = next(candidate for candidate in columns if candidate.name == run.reference)
    found = []
    for candidate in columns:
        obstacle = (
            (_ALONE if len(columns) == 1 else "")
            if candidate is reference
            else _obstacle(run, reference, candidate)
        )
        against = None if obstacle or candidate is reference else reference
        found.append((Case(run, blobs, candidate, against, _is_a_peer(run, pool)), obstacle))
    return found


def _is_a_peer(run: Run, pool: BackendPool) -> bool:
    """Whether the reference is only the first of several servers."""
    name = run.request.column(run.reference).backend
    configured = pool.backends.get(name or "")
    if configured is None or name == pool.config.reference:
        return False
    return configured.backend.is_server and not configured.backend.capabilities.score


def _obstacle(run: Run, reference: ColumnEvidence, candidate: ColumnEvidence) -> str:
    if candidate.result.status != "ok":
        return say("It did not finish its answer.")
    if reference.result.status != "ok":
        return say("The reference did not finish its answer, so there is nothing to compare with.")
    if not same_model(reference.result, candidate.result):
        return say("It is another model, so the answers are compared as text only.")
    conversation = run.request.conversation
    if conversation.for_column(candidate.name) != conversation.for_column(reference.name):
        return say("It follows its own history, so the answers are compared as text only.")
    return ""


async def _evidence(run: Run, result: Result, pool: BackendPool) -> ColumnEvidence:
    column = run.request.column(result.backend)
    backends = {c.name: pool.backends.get(c.backend or "") for c in run.request.columns if not c.as_pasted}
    if await _has_another_server(backends.get(column.name), result):
        del backends[column.name]
    titles = {
        name: configured.backend.capabilities.title for name, configured in backends.items() if configured
    }
    configured, title = backends.get(column.name), titles.get(column.name, "")
    unique = Counter(titles.values())[title] == 1 and " " not in title
    fixes = (fix.replace(images=()) for fix in column.fixes)
    asked = Job(run.request.conversation.for_column(column.name), run.request.decoding, {}).with_overrides(
        *fixes
    )
    engine = result.engine if result.engine and result.engine.model else run.result(run.reference).engine
    vocabulary = await pool.vocabularies.get(engine.model, engine.revision) if engine else None
    spelled = None if result.seen("prompt") else _spelled(run, result, vocabulary)
    whole = with_models_placeholders(unparsed(result), asked.conversation, vocabulary)
    if not (vocabulary or whole.image_token_ids) and any(asked.conversation.images()):
        whole = whole.replace(image_token_ids=likely_image_token(*run.results))
    return ColumnEvidence(
        whole.replace(prompt=spelled, provenance=result.provenance | {"prompt": "engine"})
        if spelled
        else whole,
        title if unique else column.name,
        asked.conversation,
        asked.decoding,
        vocabulary,
        _fixes(configured, vocabulary),
        configured if configured and configured.config.was(result.config) else None,
        habits=configured.backend.capabilities.habits if configured else (),
        spelled=bool(spelled),
        returned=result if result.parsed else None,
    )


def _fixes(configured: ConfiguredBackend | None, vocabulary: Vocabulary | None) -> Fixes:
    if configured is None:
        return {}
    able = configured.backend.capabilities
    return able.fixes | able.model_fixes.get(vocabulary.model_type if vocabulary else "", {})


async def _has_another_server(configured: ConfiguredBackend | None, result: Result) -> bool:
    """Whether the server that was recognised at the column's address is no longer the one there."""
    recognised = result.engine and result.engine.engine
    if not (configured and configured.config.engine == "openai" and recognised not in (None, "openai")):
        return False
    if configured.backend.status().state == "stopped":  # a stored run, in a process that has not asked yet
        with suppress(EngineError):
            await configured.backend.ready()
    return configured.backend.status().info.engine != recognised


def unparsed(result: Result) -> Result:
    """As the engine would have answered without its reasoning and tool-call parsers, where that is known."""
    if result.finish_reason == "tool_calls":
        result = result.replace(finish_reason="stop")
    if result.generated is None:
        return result
    return result.replace(text=result.generated, reasoning="", tool_calls=(), generated=None)


def _spelled(run: Run, result: Result, vocabulary: Vocabulary | None) -> str | None:
    """The prompt IDs as text, for a model that gives each image one span of tokens."""
    reference = run.result(run.reference)
    images = sum(1 for _ in run.request.conversation.images())
    if not (
        vocabulary
        and result.seen("prompt_token_ids")
        and reference.seen("prompt")
        and result is not reference
    ):
        return None

    def text(ids: list[int]) -> str:
        """A video's fillers are spelled once."""
        runs = (
            [token] if token in reference.video_token_ids else list(same)
            for token, same in itertools.groupby(ids)
        )
        return vocabulary.decode(list(itertools.chain.from_iterable(runs)), False)

    def spell(trace: Result) -> str:
        marker = vocabulary.piece(reference.image_token_ids[0]) if reference.image_token_ids else ""
        stretches = itertools.groupby(prompt_spans(trace), lambda span: span.image)
        return "".join(marker if image else text([span.id for span in spans]) for image, spans in stretches)

    # Only where the same way of spelling gives the reference's own text back.
    faithful = (
        spell(reference) == reference.prompt and sum(span.image for span in prompt_spans(reference)) == images
    )
    return spell(result) if faithful else None
