"""One column's diagnosis, stage by stage."""

import asyncio
from typing import get_args

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.causes import OBSERVERS
from vlmdiff.diagnosis.differences import prompts
from vlmdiff.diagnosis.experiments.harness import BudgetSpentError, Harness
from vlmdiff.diagnosis.experiments.investigation import Investigation
from vlmdiff.diagnosis.replay.drift import usable_steps
from vlmdiff.diagnosis.verdict import judge
from vlmdiff.errors import EngineError
from vlmdiff.schema.findings import Cause, Drift, Finding
from vlmdiff.schema.run import Result

_PENDING = "The replay has not ended."


class ColumnDiagnosis:
    def __init__(self, harness: Harness, obstacle: str) -> None:
        """`obstacle` says why the column cannot be compared with the reference, if it cannot."""
        self.harness, self.case, self.obstacle = harness, harness.case, obstacle
        self.symptoms: list[Symptom] = []
        self.awaits_replay = False
        self._rebuilt: dict[str, object] = {}
        self._remark = ""

    def observe(self) -> None:
        """Compares pixels: call it off the event loop."""
        if self.case.result.status == "ok":
            symptoms = [s for observer in OBSERVERS for s in observer(self.case)]
            self.symptoms = symptoms + _unclaimed(self.case, symptoms)

    async def replay(self) -> None:
        harness, case, candidate = self.harness, self.case, self.case.candidate
        decoding = candidate.decoding
        try:
            await self._rebuild_prompt()
            if not usable_steps(candidate.result) and (
                not decoding.greedy or decoding.penalised or decoding.constrained
            ):
                self.obstacle = (
                    "It has no logprobs, and a text alone can be judged only under plain greedy decoding."
                )
            elif candidate.result.reasoning and not usable_steps(candidate.result):
                self.obstacle = "Its reasoning came apart from its answer, with no tokens to replay."
            elif harness.can("score"):
                harness.begin("Replaying the answer on the reference")
                case.replay = await harness.replay(await harness.job(), candidate.result)
                await asyncio.to_thread(self.observe)
        except EngineError as error:
            self.obstacle = "The answer could not be replayed: see Experiments."
            harness.record("control", "Replayed the answer on the reference.", error=error)
        self.awaits_replay = False

    async def _rebuild_prompt(self) -> None:
        """For a server that hides it: what the reference's processor makes of the same request."""
        candidate, harness = self.case.candidate, self.harness
        hidden = [
            piece
            for piece in ("prompt", "prompt_token_ids")
            if candidate.result.source(piece) == "unavailable"
        ]
        if candidate.pasted or candidate.configured is None or not hidden or not harness.can("prepare"):
            return
        made, job = harness.reference.result, await harness.as_configured(candidate)
        if job != await harness.as_configured(harness.reference):
            made = made.replace(**(await harness.prepare(job)).model_dump(include=set(hidden)))
        vocabulary = harness.reference.vocabulary
        ids = set(made.prompt_token_ids or ())
        self._rebuilt = {piece: getattr(made, piece) for piece in hidden} | {
            "provenance": self.case.run.result(candidate.name).provenance
            | dict.fromkeys(hidden, "reconstructed"),
            "pieces": {token: vocabulary.piece(token) for token in ids if vocabulary}
            | candidate.result.pieces,
            "special_ids": tuple(sorted({*candidate.result.special_ids, *made.special_ids})),
            "image_token_ids": candidate.result.image_token_ids or made.image_token_ids,
        }

    async def investigate(self, seconds: float) -> str:
        """Returns a note if it was cut short."""
        investigation, name, note = (
            Investigation(self.harness, self.symptoms),
            self.case.candidate.name,
            "",
        )
        self.harness.open_budget()
        try:
            async with asyncio.timeout(seconds):
                await investigation.run()
        except TimeoutError:
            note = f"The experiments on {name} ran out of time. Raise diagnosis.seconds to go further."
        except BudgetSpentError:
            note = f"The experiments on {name} used their budget. Raise diagnosis.experiments to go further."
        except EngineError as error:
            self.harness.record("control", "An experiment failed.", error=error)
            note = f"An experiment on {name} failed: {error}"
        left, before = investigation.left, self.case.replay
        if left and before and left.by_logprobs and left.level == "fault":
            self._remark = " No experiment accounted for it."
            if left.drift < before.drift * 0.9:
                self._remark = f" After what was found, {left.floors:.1f} floors are left unexplained."
        return note

    @property
    def is_decisive(self) -> bool:
        return any(s.decisive for s in self.symptoms)

    def result(self) -> Result:
        case, replay = self.case, self.case.replay
        verdict, reason = judge(case, self.symptoms, self.obstacle)
        if self.awaits_replay and verdict != "mismatch":
            verdict, reason = "inconclusive", _PENDING
        drift = None
        if replay and replay.by_logprobs:
            drift = Drift(mean=replay.drift, floor=replay.floor, by_token=replay.by_token)
        judged: dict[str, object] = {
            "verdict": verdict,
            "verdict_reason": reason + self._remark,
            "drift": drift,
        }
        if case.candidate.name == case.run.reference:
            judged = {"verdict": None, "verdict_reason": self.obstacle, "drift": None}
        return case.run.result(case.candidate.name).replace(**self._rebuilt, **judged)

    def findings(self) -> list[Finding]:
        return _folded(self.symptoms)


def _unclaimed(case: Case, symptoms: list[Symptom]) -> list[Symptom]:
    """Other prompt IDs are a mismatch, even when no cause recognises the difference as its own."""
    changes = case.once(prompts.difference).ids
    if not changes or any(s.part and s.decisive for s in symptoms):
        return []
    moved = any(change.holds_image for change in changes)
    cause: Cause = "image_order" if moved else "chat_template"
    summary = f"{case.who}'s prompt has {'an image in another place' if moved else 'other tokens'}."
    fix = case.candidate.fix(cause, "Use the model's own chat template.")
    evidence = (prompts.described_ids(case, change) for change in changes[:3])
    return [Symptom(case.finding(cause, summary, fix, *evidence), part="prompt")]


def _folded(symptoms: list[Symptom]) -> list[Finding]:
    """Root causes in causal order, guesses after what is known, and consequences inside their cause."""
    causes: tuple[Cause, ...] = get_args(Cause)

    def place(symptom: Symptom) -> tuple[int, int]:
        finding = symptom.finding
        standing = {"suspected": 1, "ruled_out": 2}.get(finding.status, 0)
        if finding.cause == "sampling" and not symptom.decisive:
            standing = -1  # nothing else can be read off a sampled answer until this is known
        return standing, causes.index(finding.cause) if standing <= 0 else 0

    def parent(symptom: Symptom) -> Symptom | None:
        """The root that it follows from, through any chain of consequences."""
        chain = [symptom]
        while above := next(
            (o for c in chain[-1].follows for o in symptoms if o.finding.cause == c and o not in chain),
            None,
        ):
            chain.append(above)
        return chain[-1] if len(chain) > 1 else None

    roots = sorted((s for s in symptoms if parent(s) is None), key=place)
    return [
        root.finding.replace(consequences=tuple(one.finding for one in symptoms if parent(one) is root))
        for root in roots
    ]
