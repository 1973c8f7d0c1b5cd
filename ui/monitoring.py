"""The health check and the Prometheus metrics. Neither says anything about a run's content."""

import asyncio
from collections.abc import Callable
from functools import partial

import prometheus_client as prometheus
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ui.identity import viewer_of
from vlmdiff.errors import StorageError
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Run

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


def _metrics(runner: Runner) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
    histogram = partial(Histogram, labelnames=["backend"], registry=registry, buckets=_SECONDS)
    runs = counter("vlmdiff_runs", "Runs ended.", ["verdict"])
    answers = counter("vlmdiff_answers", "Answers ended.", ["backend", "status"])
    first = histogram("vlmdiff_first_token_seconds", "From the request to the first token.")
    total = histogram("vlmdiff_answer_seconds", "From the request to the last token.")
    gauge("vlmdiff_runs_in_flight", "Runs under way.").set_function(lambda: runner.in_flight)
    up = gauge("vlmdiff_backend_up", "1 if ready.", ["backend"])
    waiting = gauge("vlmdiff_backend_waiting", "Queued.", ["backend"])
    for name, configured in runner.pool.backends.items():
        up.labels(name).set_function(partial(lambda c: c.backend.status().state == "ready", configured))
        waiting.labels(name).set_function(partial(lambda c: c.scheduler.waiting, configured))

    def count(run: Run) -> None:
        runs.labels(run.verdict).inc()
        for result in run.results:
            if backend := run.request.column(result.backend).backend:
                answers.labels(backend, result.status).inc()
                if result.timings.first_token is not None:
                    first.labels(backend).observe(result.timings.first_token)
                if result.status == "ok" and result.timings.total is not None:
                    total.labels(backend).observe(result.timings.total)

    runner.observers.append(count)
    return registry


def monitoring_routes(runner: Runner, check_database: Callable[[], None]) -> APIRouter:
    router, registry = APIRouter(), _metrics(runner)

    @router.get("/health")
    async def health() -> Response:
        """Open to anyone. An engine that is down is no reason to restart the app, so it does not count."""
        try:
            await asyncio.to_thread(check_database)
        except StorageError:
            return JSONResponse({"status": "the database cannot be read"}, 503)
        return JSONResponse({"status": "ok"})

    @router.get("/metrics")
    async def scrape(request: Request) -> Response:
        viewer_of(request, "team")
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    return router
