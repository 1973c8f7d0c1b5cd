"""A gateway with a planted race, for the guide docs/under-load.md.

    python examples/racy_gateway.py 8081 http://127.0.0.1:8080

It passes every request on to the server. One request at a time comes through whole.
Of two requests that overlap, the earlier is sent on with the later one's image.
"""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

SCAN_SECONDS = 0.1


class Scanner:
    """Stands for a step that checks each upload. The bug is that all requests share one `upload`."""

    upload: Any = None

    def scanned(self, image: Any) -> Any:
        self.upload = image
        time.sleep(SCAN_SECONDS)
        return self.upload


class Gateway(BaseHTTPRequestHandler):
    scanner = Scanner()
    server_client: httpx.Client

    def do_GET(self) -> None:
        self.pass_on(None)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for message in body.get("messages", []):
            for part in message["content"] if isinstance(message["content"], list) else []:
                if part["type"] == "image_url":
                    part["image_url"] = self.scanner.scanned(part["image_url"])
        self.pass_on(body)

    def pass_on(self, body: Any) -> None:
        with self.server_client.stream(self.command, self.path, json=body) as reply:
            self.send_response(reply.status_code)
            self.send_header("Content-Type", reply.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            for chunk in reply.iter_bytes():
                self.wfile.write(chunk)

    def log_request(self, *_: Any) -> None:
        """A line for each request would bury the self-check's output."""


if __name__ == "__main__":
    Gateway.server_client = httpx.Client(base_url=sys.argv[2], timeout=None, trust_env=False)
    gateway = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Gateway)
    print(f"The gateway is at http://127.0.0.1:{sys.argv[1]}", flush=True)
    gateway.serve_forever()
