"""The health check and the Prometheus metrics. Neither says anything about a run's content."""

import asyncio
from collections.abc import Callable

import prometheus_client as prometheus
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from ui.identity import viewer_of
from vlmdiff.errors import StorageError
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Run

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self, runner: Runner) -> None:
        self._backends = runner.pool.backends
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def histogram(name: str, about: str) -> prometheus.Histogram:
            return prometheus.Histogram(name, about, ["backend"], registry=registry, buckets=_SECONDS)

        self._runs = prometheus.Counter("vlmdiff_runs", "Runs ended.", ["verdict"], registry=registry)
        self._answers = prometheus.Counter(
            "vlmdiff_answers", "Answers ended.", ["backend", "status"], registry=registry
        )
        self._first = histogram("vlmdiff_first_token_seconds", "From the request to the first token.")
        self._total = histogram("vlmdiff_answer_seconds", "From the request to the last token.")
        in_flight = prometheus.Gauge("vlmdiff_runs_in_flight", "Runs under way.", registry=registry)
        in_flight.set_function(lambda: runner.in_flight)
        self._up = prometheus.Gauge("vlmdiff_backend_up", "1 if ready.", ["backend"], registry=registry)
        self._queue = prometheus.Gauge("vlmdiff_backend_waiting", "Queued.", ["backend"], registry=registry)
        runner.observers.append(self._count)

    def _count(self, run: Run) -> None:
        self._runs.labels(run.verdict).inc()
        for result in run.results:
            if backend := run.request.column(result.backend).backend:
                self._answers.labels(backend, result.status).inc()
                if result.timings.first_token is not None:
                    self._first.labels(backend).observe(result.timings.first_token)
                if result.status == "ok" and result.timings.total is not None:
                    self._total.labels(backend).observe(result.timings.total)

    def text(self) -> bytes:
        for name, configured in self._backends.items():
            self._up.labels(name).set(configured.backend.status().state == "ready")
            self._queue.labels(name).set(configured.scheduler.waiting)
        return prometheus.generate_latest(self.registry)


def monitoring_routes(runner: Runner, check_database: Callable[[], None]) -> APIRouter:
    router, metrics = APIRouter(), Metrics(runner)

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
        return Response(metrics.text(), media_type=prometheus.CONTENT_TYPE_LATEST)

    return router
