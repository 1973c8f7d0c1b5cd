"""One engine on a loopback port."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks.bug_reports.own_engine import replies
from benchmarks.bug_reports.own_engine.engine import Engine
from benchmarks.bug_reports.own_engine.toy import Json


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, engine: Engine, view: str, habit: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.engine, self.view, self.habit, self.turn = engine, view, habit, threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        if self.path == "/v1/models":
            self._json(200, {"object": "list", "data": [{"id": "toy", "object": "model"}]})
        else:
            self._json(404, {"error": {"message": "Not found."}})

    def do_POST(self) -> None:
        body, habit = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server.habit
        if self.path != {"plain": "/v1/chat/completions", "full": "/generate"}[self.server.view]:
            self._json(404, {"error": {"message": "Not found."}})
            return
        try:
            with self.server.turn:
                answer = self.server.engine.answer(body)
        except ValueError as error:
            self._json(400, {"error": {"message": str(error)}})
            return
        if self.server.view == "full":
            self._json(200, replies.full(answer))
        elif body.get("stream") and habit != "no stream":
            events = [*map(json.dumps, replies.chunks(answer, body, habit)), "[DONE]"]
            self._send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
        else:
            self._json(200, replies.whole(answer, body, habit))

    def _json(self, status: int, reply: Json) -> None:
        self._send(status, "application/json", json.dumps(reply))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def serving(engine: Engine, view: str, habit: str) -> Iterator[str]:
    with _Server(engine, view, habit) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
