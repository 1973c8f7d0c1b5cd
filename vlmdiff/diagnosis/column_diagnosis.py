"""One column's diagnosis, stage by stage."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vlmdiff.diagnosis import repeats, thresholds
from vlmdiff.diagnosis.case import Symptom
from vlmdiff.diagnosis.differences import observe
from vlmdiff.diagnosis.experiments import pasted, sensitivity, short_answers
from vlmdiff.diagnosis.experiments.harness import BudgetSpentError, Harness
from vlmdiff.diagnosis.experiments.investigation import Investigation
from vlmdiff.diagnosis.experiments.quantised import doubts, look_beneath
from vlmdiff.diagnosis.explain.findings import findings
from vlmdiff.diagnosis.peers import changes, continuing, spread
from vlmdiff.diagnosis.replay import quantisation
from vlmdiff.diagnosis.replay.drift import Replay, reported, usable_steps
from vlmdiff.diagnosis.verdict import NO_MEMORY, Repetition, judge, may_be_quantisation
from vlmdiff.errors import EngineError, OutOfMemoryError
from vlmdiff.runtime.deadlines import work_timeout
from vlmdiff.runtime.recorded import NotRecordedError
from vlmdiff.schema.answers import ENDS_REASONING, MARKERS
from vlmdiff.schema.findings import Drift, Finding
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Trace
from vlmdiff.sentences import joined, say

log = logging.getLogger(__name__)
_NO_REPLAY = say("The answer could not be replayed: see Experiments.")
_PENDING = say("The replay has not ended.")


class ColumnDiagnosis:
    def __init__(self, harness: Harness, obstacle: str) -> None:
        """`obstacle` says why the column cannot be compared with the reference, if it cannot."""
        self.harness, self.case, self.obstacle = harness, harness.case, obstacle
        self.symptoms: list[Symptom] = []
        self.awaits_replay = False
        self.awaits_repeats = self.case.run.request.samples > 1
        self._rebuilt: dict[str, object] = {}
        self._repetition = Repetition()
        self._cost: dict[str, Any] = {}
        self._remark = ""
        self._failed = False

    def observe(self) -> None:
        """Call this off the event loop, because it compares pixels."""
        self.symptoms = observe(self.case)
        if self.has_a_peer:
            self.case.pairing = self.case.pairing or spread.at_first_sight(self.case)
            self.symptoms = changes.seen(self.case, self.symptoms)

    @property
    def has_a_peer(self) -> bool:
        """Whether the reference answered and cannot replay, so that the two answers are all there is."""
        answered = all(column.result.has_answer and not column.pasted for column in self.case.columns)
        return bool(self.case.reference) and answered and not self.harness.can("score")

    async def _weigh_against_its_peer(self) -> None:
        case = self.case
        if case.pairing and not any(symptom.decisive and symptom.part for symptom in self.symptoms):
            with self.harness.attempt("control", say("Measuring what a harmless change does")):
                case.pairing = await spread.measured(self.harness, case.pairing)
                case.pairing = await continuing.to_the_end(self.harness, case.pairing)
            await asyncio.to_thread(self.observe)
        elif not case.pairing and case.run.request.must_show_faults:
            case.unseen_faults = sensitivity.unseen_by_text(case)

    async def replay(self) -> None:
        harness, case, candidate = self.harness, self.case, self.case.candidate
        decoding = candidate.decoding
        try:
            await self._rebuild_prompt()
            plainly_sampled = not (decoding.greedy or decoding.penalised or decoding.constrained)
            if self.has_a_peer:
                await self._weigh_against_its_peer()
            elif (
                candidate.pasted
                and plainly_sampled
                and harness.can("score")
                and not self._may_hide_reasoning()
            ):
                harness.begin(say("Replaying the answer on the reference"))
                case.pasted_text = await pasted.chances(harness)
            elif not usable_steps(candidate.result) and (
                not decoding.greedy or decoding.penalised or decoding.constrained
            ):
                self.obstacle = say(
                    "It has no logprobs, and a text alone can be judged only under plain greedy decoding."
                )
            elif candidate.result.parsed and not usable_steps(candidate.result):
                self.obstacle = say("Its parser took the answer apart, and it shows no tokens to replay.")
            elif self._may_hide_reasoning():
                self.obstacle = say(
                    "The reference reasons before it answers, and it shows no reasoning to replay."
                )
            elif harness.can("score") and candidate.result.has_answer:
                harness.begin(say("Replaying the answer on the reference"))
                case.replay = await harness.replay(await harness.job(), candidate.result)
                if not any(symptom.decisive for symptom in self.symptoms):
                    case.replay = await short_answers.settled(harness, case.replay)
                if case.run.request.must_show_faults:
                    case.unseen_faults = await sensitivity.unseen_faults(harness, case.replay)
                if candidate.pasted:
                    case.pasted_text = await pasted.ending(harness, case.replay)
                await asyncio.to_thread(self.observe)
                await asyncio.to_thread(self._measure_cost, case.replay)
                with suppress(EngineError):  # the reference cannot imitate this engine
                    self.symptoms += await doubts(harness)
        except EngineError as error:
            self.obstacle = NO_MEMORY if isinstance(error, OutOfMemoryError) else _NO_REPLAY
            self._failed = True
            harness.record("control", say("Replayed the answer on the reference."), error=error)
        self.awaits_replay = False

    async def examine_repeats(self, replays: bool = True) -> None:
        """After the replay, which they are judged beside."""
        case = self.case
        hidden = case.candidate.returned or (case.reference and self._may_hide_reasoning())
        self._repetition = await repeats.examine(self.harness, not hidden, replays)
        self.awaits_repeats = False

    @property
    def _all_symptoms(self) -> list[Symptom]:
        """That an answer is one draw of many is no longer news once the many have been tested."""
        found = self._repetition
        tested = found.symptoms or (found.test and not found.test.rejected)
        own = (s for s in self.symptoms if not (tested and s.difference.kind == "sampling_asked"))
        return [*own, *found.symptoms]

    def _may_hide_reasoning(self) -> bool:
        result, expected = self.case.result, self.harness.reference.result
        spelled = (
            "".join(expected.pieces.get(token, "") for token in expected.token_ids or ()) or expected.text
        )
        if not ENDS_REASONING.search(spelled) or MARKERS.search(result.text) or self.case.candidate.returned:
            return False
        # Special tokens are left out of both texts, so a whole answer may hold no marker.
        only_the_end = result.text != expected.text and expected.text.rstrip().endswith(result.text.strip())
        shows_all = result.seen("token_ids") or (result.completion_token_count and usable_steps(result))
        return (only_the_end and not result.seen("token_ids")) or not (
            shows_all or result.text == expected.text
        )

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
        made: Trace = harness.reference.result
        job = await harness.as_configured(candidate)
        if candidate.result.seen("prompt") and harness.can("transplant"):
            with suppress(EngineError):  # the processor refuses some prompts
                made = await harness.prepare(replace(job, prompt=candidate.result.prompt))
        elif job != await harness.as_configured(harness.reference):
            try:
                made = made.replace(**(await harness.prepare(job)).model_dump(include=set(hidden)))
            except NotRecordedError:  # its overrides make a request of their own, and the replay needs none
                return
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

    async def investigate(self) -> str:
        """Returns a note if it was cut short."""
        investigation, name, note = (
            Investigation(self.harness, self.symptoms),
            self.case.candidate.name,
            "",
        )
        seconds = self.harness.open_budget()
        try:
            async with work_timeout(seconds):
                if self.has_a_peer:
                    await changes.locate(self.harness, self.symptoms)
                await investigation.run()
                if await look_beneath(self.harness, self.symptoms):
                    investigation.left = None
        except TimeoutError:
            note = say(
                "The experiments on {name} ran out of time. Raise diagnosis.seconds to go further.", name=name
            )
        except BudgetSpentError:
            note = say(
                "The experiments on {name} used their budget. Raise diagnosis.experiments to go further.",
                name=name,
            )
        except Exception:  # the other columns still get their experiments
            log.exception("The experiments on %s failed", name)
            note = say(
                "The experiments on {name} failed. The traceback is on vlmdiff's standard error.", name=name
            )
        left, before = investigation.left, self.case.replay
        suspects = any(s.status == "suspected" and s.experiments for s in self.symptoms)
        if left and before and left.by_logprobs and left.level == "fault" and not (suspects or note):
            self._remark = say("No experiment accounted for it.")
            if left.drift < before.drift * thresholds.GAIN:
                self._remark = say(
                    "After what was found, {floors:.1f} floors are left unexplained.", floors=left.floors
                )
        if tokens := self.harness.tokens_judged:
            judged = say(
                "The search judged the first {tokens:,} tokens, so its figures differ from this.",
                tokens=tokens,
            )
            self._remark = joined([self._remark, judged])
        return note

    @property
    def is_decisive(self) -> bool:
        return any(s.decisive for s in self._all_symptoms)

    def result(self) -> Result:
        case, replay = self.case, self.case.replay
        verdict, reason = judge(case, self._all_symptoms, self.obstacle, self._repetition)
        if (self.awaits_replay or self.awaits_repeats) and verdict != "mismatch":
            verdict, reason = "inconclusive", _PENDING
        if self._failed and self.obstacle not in reason:
            reason = joined([reason, self.obstacle])
        judged: dict[str, object] = {
            "verdict": verdict,
            "verdict_reason": joined([reason, self._remark]),
            "drift": self._drift(replay) if replay and replay.by_logprobs else None,
            "only_quantised": verdict == "inconclusive" and may_be_quantisation(case, self._all_symptoms),
        }
        if case.candidate.name == case.run.reference:
            reason = joined([self._repetition.sentence, self.obstacle])
            judged = {"verdict": None, "verdict_reason": reason, "drift": None}
        if case.result.repeats:
            judged["repeats"] = case.result.repeats.replace(test=self._repetition.test)
        return case.run.result(case.candidate.name).replace(**self._rebuilt, **judged)

    def _drift(self, replay: Replay) -> Drift:
        return Drift(
            mean=replay.drift,
            floor=replay.floor,
            by_token=replay.by_token[: len(replay.scored)],
            outliers=tuple(at for at in replay.outliers if at < len(replay.scored)),
            covered=replay.coverage and (replay.coverage.judged, replay.coverage.tokens),
            rounding_floor=replay.unquantised.floor if replay.bits else None,
            **self._cost,
        )

    def _measure_cost(self, replay: Replay) -> None:
        """Logprobs that were taken after sampling, or after a grammar's mask, say nothing of the weights."""
        candidate = self.case.candidate
        if replay.by_logprobs and candidate.logprobs_are_raw and not candidate.decoding.constrained:
            given = list(map(reported, usable_steps(candidate.result)[: len(replay.scored)]))
            self._cost = {
                "top_agreement": quantisation.top_agreement(given, replay.scored),
                "kl": quantisation.divergence(given, replay.scored),
            }

    def findings(self) -> list[Finding]:
        return findings(self.case, self._all_symptoms)
