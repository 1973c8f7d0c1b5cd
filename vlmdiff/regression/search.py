"""The two searches: through releases, and through an engine's switches."""

import asyncio
from collections.abc import Callable

from vlmdiff.diagnosis import thresholds
from vlmdiff.errors import EngineError, InputError
from vlmdiff.regression import order
from vlmdiff.regression.contrast import MOST_ANSWERS, Reading, differences
from vlmdiff.regression.judge import Judge, only_in
from vlmdiff.regression.observations import Observation, Variant
from vlmdiff.regression.order import Flags
from vlmdiff.regression.steps import Steps
from vlmdiff.schema.timeline import Ending, Timeline, TimelineStep
from vlmdiff.sentences import joined, say


class Search:
    def __init__(
        self, steps: Steps, timeline: Timeline, on_step: Callable[[int, TimelineStep], None]
    ) -> None:
        """`timeline` has the versions and the two ends. `on_step` is given each step with its number."""
        self._steps, self._timeline, self._on_step = steps, timeline, on_step
        self._bad = Variant(version=timeline.bad)

    async def releases(self) -> Timeline:
        versions = self._timeline.versions[:: -1 if self._timeline.finds_a_fix else 1]
        line = [Variant(version=version) for version in versions]
        if ending := await self._check_ends(line[0]):
            return await self._show(ending=ending)
        while (at := order.next_position(self._positions(line))) is not None:
            await self._visit(line[at])
        low, high = order.bounds(self._positions(line))
        if low == 0 and (ending := await self._confirm(line[0])):
            return await self._show(ending=ending)
        certain = high - low == 1
        return await self._conclude(
            line[low],
            line[high],
            ending="found" if certain else "range",
            first_bad=versions[high] if certain else None,
            last_good=versions[low],
            range=versions[low + 1 : high + 1],
            fixed_in=versions[low] if certain and self._timeline.finds_a_fix else None,
        )

    async def switches(self, flags: Flags) -> Timeline:
        """With no good version, the good end is the bad version with every switch."""

        def having(chosen: Flags) -> Variant:
            return self._bad.replace(flags=tuple(flag for flag in flags if flag in chosen))

        async def starts(chosen: Flags) -> bool:
            if failed := (await self._visit(having(chosen))).error:
                await self._visit_end(self._bad, "bad", only_if_new=True)
            return not failed

        async def cures(chosen: Flags) -> bool:
            await self._visit(having(chosen))
            return self._steps.readings()[having(chosen)].side == "good"

        good = self._timeline.good
        if good and (ending := await self._check_ends(Variant(version=good))):
            return await self._show(ending=ending)
        usable = await order.startable(flags, starts)
        if not usable:
            raise EngineError(
                say("{bad} starts with none of the switches: {names}.", bad=self._bad, names=", ".join(flags))
            )
        if not good and (ending := await self._check_ends(having(usable)) or self._all_are_no_cure()):
            return await self._show(ending=ending)
        if not await cures(usable):
            return await self._show(ending="no_cure")
        needed = having(await order.fewest(usable, cures))
        return await self._conclude(needed, self._bad, ending="found", flags=needed.flags)

    async def _check_ends(self, good: Variant) -> Ending | None:
        """The good end goes first, so that the bad end can be asked until its difference is measured."""
        self._steps.ends = good, self._bad
        await self._visit_end(good, "good", only_if_new=True)
        await self._visit_end(self._bad, "bad")
        judge = self._judge()
        contrast = self._steps.followed(judge)
        if contrast is None:
            return self._without_a_difference(judge)
        if contrast.needed > MOST_ANSWERS or judge.hides_a_rare_fault():
            return "rare"
        return "both_ends" if self._steps.readings()[good].shown else None

    async def _visit_end(self, variant: Variant, which: str, only_if_new: bool = False) -> None:
        seen = self._steps.seen.get(variant) if only_if_new else None
        observation = seen or await self._visit(variant)
        if observation.error:
            raise EngineError(
                joined(
                    [
                        say("The {which} end, {variant}, did not start.", which=which, variant=variant),
                        observation.error,
                    ]
                )
            )
        results = [answer.result for answers in observation.rounds for answer in answers]
        if which == "good" and not any(result.has_answer for result in results):
            raise EngineError(
                joined([say("The good end, {variant}, answered no case.", variant=variant), results[0].error])
            )

    def _without_a_difference(self, judge: Judge) -> Ending:
        if others := [one.aspect for one in judge.all_contrasts]:
            raise InputError(
                say(
                    "The ends do not differ as --difference says. They differ in: {names}.",
                    names=", ".join(others),
                )
            )
        for at, case in enumerate(self._steps.task.cases):
            usual = judge.ruler.usual("failure", judge.good.answers(at)).result
            if not usual.has_answer:
                raise EngineError(
                    joined(
                        [
                            say(
                                "The good end, {variant}, did not answer {label}.",
                                variant=judge.good.variant,
                                label=case.label,
                            ),
                            usual.error,
                        ]
                    )
                )
        if judge.is_unsteady(judge.bad):
            return "rare"
        if judge.is_unsteady(judge.good):
            return "good_varies"
        if judge.ruler.limit > thresholds.BLUNTEST_LIMIT:
            return "noisy"
        if judge.bad.passed:
            return "no_difference"
        return "both_faulty" if self._timeline.has_reference else "slight"

    def _all_are_no_cure(self) -> Ending | None:
        """A switch can change the answer and leave the fault, which only a reference can tell."""
        cured, plain = self._judge().good.diagnosis, self._judge().bad.diagnosis
        stays = cured and plain and not cured.passed and not only_in(plain, cured)
        return "no_cure" if stays else None

    async def _confirm(self, good: Variant) -> Ending | None:
        """The good end answered before the fault's rate was known, and may only have been lucky."""
        await self._visit(good)
        return None if self._steps.readings()[good].side == "good" else "both_ends"

    def _judge(self) -> Judge:
        judge = self._steps.judge()
        assert judge is not None
        return judge

    def _positions(self, line: list[Variant]) -> dict[int, Reading]:
        readings = self._steps.readings()
        return {at: readings[variant] for at, variant in enumerate(line) if variant in readings}

    async def _visit(self, variant: Variant) -> Observation:
        earlier = self._steps.seen.get(variant)
        observation = await self._steps.visit(variant)
        if observation is not earlier:
            at = list(self._steps.seen).index(variant)
            self._on_step(at + 1, (await self._show()).steps[at])
        return observation

    async def _conclude(self, last_good: Variant, first_bad: Variant, /, **found: object) -> Timeline:
        steps, judge = self._steps, self._judge()
        contrast, pair = steps.followed(judge), (steps.seen[last_good], steps.seen[first_bad])
        assert contrast is not None
        good_end, good, bad, bad_end = (
            judge.typical(contrast, one) for one in (judge.good, *pair, judge.bad)
        )
        if pair[0].diagnosis and pair[1].diagnosis:
            found["findings"] = only_in(pair[1].diagnosis, pair[0].diagnosis)
            found["gone"] = only_in(pair[0].diagnosis, pair[1].diagnosis)
        async with steps.launcher.stopped() as pool:
            case, explained = steps.task.cases[judge.case], bool(found.get("findings") or found.get("gone"))
            run = await steps.runs.last(case, (good, bad), contrast.aspect, explained, pool)
        if contrast.aspect != "varies" and not self._timeline.of_flags:
            found["before"] = differences(judge.ruler, good_end, good)
            found["after"] = differences(judge.ruler, bad, bad_end)
        return await self._show(run_id=run.id, **found)

    async def _show(self, **found: object) -> Timeline:
        steps, judge, readings = self._steps, self._steps.judge(), self._steps.readings()
        contrast = steps.followed(judge) if judge else None
        engines = (one.rounds[0][0].result.engine for one in steps.seen.values() if one.rounds)
        timeline = self._timeline.replace(
            engine=next((engine.engine for engine in engines if engine), self._timeline.engine),
            case=steps.task.cases[steps.case].label if contrast and steps.case is not None else "",
            change=contrast.change if contrast else None,
            answers_alike=bool(judge and contrast and not judge.answers_differ),
            steps=tuple(self._step(one, readings.get(one.variant)) for one in steps.seen.values()),
            starts=sum(one.starts for one in steps.seen.values()),
            **found,
        )
        await asyncio.to_thread(steps.runs.show, timeline)
        return timeline

    def _step(self, observation: Observation, reading: Reading | None) -> TimelineStep:
        variant, answers = observation.variant, observation.answers(self._steps.case or 0)
        if reading is None:
            reading = Reading(None, "not_started" if observation.error else None)
        elif reading.skip == "too_few" and variant == self._judge().good.variant and not reading.shown:
            reading = Reading("good")  # on the user's word, until the answer rests on it
        failure = answers[0].result.error if reading.skip == "failed" else ""
        return TimelineStep(
            version=variant.version,
            flags=variant.flags,
            mark=reading.side or ("skipped" if reading.skip else "answered"),
            skip=reading.skip,
            error=observation.error or failure or "",
            shown=reading.shown,
            answers=len(answers),
            run_id=observation.run_id,
        )
