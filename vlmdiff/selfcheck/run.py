"""A self-check as a run: it is stored, watched and stopped like any other."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import get_args

from vlmdiff.diagnosis.conditions import load, requests, restart, words
from vlmdiff.diagnosis.conditions.subject import Ask, NotMadeError, Outcome, Subject
from vlmdiff.diagnosis.explain.remedies import in_words
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.errors import EngineError, InputError, RefusedError
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.runs.live_run import LiveRun
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.checks import Check, CheckName
from vlmdiff.schema.findings import Finding, Progress, Verdict
from vlmdiff.schema.job import Job
from vlmdiff.schema.remedies import Remedy
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Result, Run
from vlmdiff.selfcheck.plan import Plan, Skipped
from vlmdiff.sentences import say

MOST_REQUESTS = 60
"""For one case, without load."""
_SPARE = 5
"""Of those, kept for requests that a server refuses, and that are sent again with fewer fields."""
_ADDED_PICTURE = say(
    "The case has no image, so a generated one was put first: the checks change it to get past caches."
)


def most_requests(at_once: int) -> int:
    return MOST_REQUESTS + (load.most_requests(at_once) if at_once else 0)


def check_load(configured: ConfiguredBackend, at_once: int) -> None:
    most = min(load.MOST_AT_ONCE, configured.backend.concurrency)
    if at_once and not 2 <= at_once <= most:
        raise InputError(say("The load must be from 2 to {most} requests at once.", most=most))


async def start(
    runner: Runner, backend: str, case: Job | None, at_once: int = 0, origin: Origin | None = None
) -> Run:
    """With no `case`, it uses its own."""
    check_load(runner.pool.get(backend), at_once)
    job, notes = await asyncio.to_thread(_prepared, case)
    columns = runner.pool.columns([backend])
    request = Request(conversation=job.conversation, decoding=job.decoding, columns=columns)
    about = say(
        "A self-check: the server is compared with itself, in at most {n} requests.", n=most_requests(at_once)
    )
    work = partial(_conduct, pool=runner.pool, job=job, at_once=at_once)
    return await runner.conduct(request, job.blobs, origin or Origin(), (about, *notes), work)


def _prepared(case: Job | None) -> tuple[Job, Sequence[str]]:
    own = requests.own()
    if case is None:
        return own, ()
    job = requests.plainly_decoded(case)
    if any(job.conversation.images()):
        return job, ()
    messages = list(job.conversation.messages)
    at = next(index for index, message in enumerate(messages) if message.role == "user")
    messages[at] = messages[at].replace(content=(*own.conversation.images(), *messages[at].parts))
    conversation = Conversation(messages=tuple(messages))
    return replace(job, conversation=conversation, blobs={**job.blobs, **own.blobs}), (_ADDED_PICTURE,)


async def _conduct(live: LiveRun, pool: BackendPool, job: Job, at_once: int) -> None:
    server = _Server(pool, live.run.reference)
    try:
        first = await server.ask(job)
        if first.reasoning:  # reasoning cannot be prefilled, and would fill so short an answer
            options = {"enable_thinking": False} | job.decoding.chat_template_kwargs
            job = requests.with_decoding(job, chat_template_kwargs=options)
            first = await server.ask(job)
    except EngineError as error:
        live.publish(
            live.run.replace(results=(live.run.results[0].replace(status="error", error=str(error)),))
        )
        return
    live.unsaved |= server.tiles
    subject = Subject(server.ask, job, is_server=server.configured.backend.is_server)
    plan, began = Plan(subject, first, at_once), time.monotonic()

    def publish(activity: str) -> None:
        progress = Progress(
            depth="full", activity=activity, seconds=time.monotonic() - began, calls=server.sent.total()
        )
        run = live.run.replace(state="diagnosing", results=(first,), diagnosis=progress)
        live.publish(_reported(run, plan, server))

    async for name in plan.run():
        server.begin(name, load.most_requests(at_once) if name == "load" else 0)
        publish(say("Comparing the server with itself ({name})", name=name))
    for outcome in plan.outcomes.values():
        if isinstance(outcome, Outcome) and outcome.fault and pool.restarts:
            publish(say("Trying the fix"))
            tried = await restart.tried(pool.restarts, server.configured, subject, outcome, server.asking)
            server.restarts[outcome.fault] = tried
    publish("")


class _Server:
    """Sends each request once, and counts them."""

    def __init__(self, pool: BackendPool, name: str) -> None:
        self.configured, self._vocabularies = pool.get(name), pool.vocabularies
        self.sent: Counter[CheckName | None] = Counter()
        self.tiles: dict[str, bytes] = {}
        """The pixels of the latest answer, from an engine that shows them."""
        self.restarts: dict[str, words.Restart | None] = {}
        """By the fault: what came of trying its fix."""
        self._check: CheckName | None = None
        self._left = MOST_REQUESTS - _SPARE

    def begin(self, check: CheckName, more_requests: int) -> None:
        self._check, self._left = check, self._left + more_requests

    async def ask(self, job: Job) -> Result:
        if not self._left:
            raise NotMadeError(say("The self-check had used up its requests."))
        self._left -= 1
        self.sent[self._check] += 1
        return await self._answer(self.configured, job)

    def asking(self, restarted: ConfiguredBackend) -> Ask:
        """An engine that was started to try a fix has no other users, so its requests are not counted."""
        return partial(self._answer, restarted)

    async def _answer(self, configured: ConfiguredBackend, job: Job) -> Result:
        job = await asyncio.to_thread(replace(job, bare=True).with_overrides, configured.config.overrides)
        answer = Generation(configured.name, configured)
        await answer.produce(job, Priority.EXPERIMENT)
        if answer.status != "ok":
            raise (RefusedError if answer.refused else EngineError)(answer.error)
        self.tiles = answer.builder.blobs
        return await with_token_text(answer.result(), self._vocabularies, decoding=job.decoding)


def _reported(run: Run, plan: Plan, server: _Server) -> Run:
    name, able = server.configured.name, server.configured.backend.capabilities
    checks, findings = [], []
    for check_name in get_args(CheckName):
        outcome = plan.outcomes.get(check_name, Skipped(say("The self-check has not come this far.")))
        checks.append(check := _check(check_name, outcome, name).replace(requests=server.sent[check_name]))
        if isinstance(outcome, Outcome) and (fault := outcome.fault):
            tried = server.restarts.get(fault)
            advice, (cause, when, _) = words.advice(fault, able, tried), words.FAULTS[fault]
            finding = Finding(
                backend=name,
                cause=cause,
                status="observed",
                when=(when,),
                summary=check.detail,
                differences=(difference(fault, candidate=words.figures(outcome)),),
                fix=in_words(advice),
                fix_checked=tried == "cured",
                remedies=tuple(one for one in advice if isinstance(one, Remedy)),
                evidence=words.evidence(outcome),
            )
            findings.append(finding)
    settled = all(check.status in ("passed", "not_asked") for check in checks)
    verdict: Verdict = "mismatch" if findings else "noise" if settled else "inconclusive"
    # Both checks of streams can find one fault.
    distinct = tuple({finding.summary: finding for finding in findings}.values())
    return run.replace(checks=tuple(checks), findings=distinct, verdict=verdict)


def _check(name: CheckName, outcome: Outcome | Skipped, who: str) -> Check:
    if isinstance(outcome, Skipped):
        return Check(name=name, status="not_made" if outcome.asked else "not_asked", detail=outcome.why)
    return Check(
        name=name,
        status=outcome.status,
        detail=words.sentence(name, outcome, who),
        gap=outcome.gap and outcome.gap.mean,
        limit=outcome.gap and outcome.gap.limit(outcome.spread),
        rate=words.rate(outcome),
    )
