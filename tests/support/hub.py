"""Mocks of Hugging Face on loopback: its OAuth provider, and a Space's page, frame and proxy over HTTPS."""

import base64
import hashlib
import http.client
import json
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

HUB, SPACE = "https://huggingface.co", "https://acme-vlmdiff.hf.space"
"""The browser is told that every name is at the mock's port, since the app and Gradio check these names."""

_SPACE_PAGE = """<!doctype html><title>A mock of a Space's page</title><body style="margin: 0">
<iframe src="%s/" style="border: 0; width: 100vw; height: 99vh"
  sandbox="allow-forms allow-modals allow-popups allow-popups-to-escape-sandbox allow-same-origin
           allow-scripts allow-downloads"></iframe>
<script>
addEventListener("message", ({data, source, origin, ports}) => {
  if (data === "supports-zerogpu-headers") source.postMessage(data, origin);
  if (data === "zerogpu-headers") ports[0].postMessage({"X-Visitor": window.quotaToken ?? ""});
});
</script>"""


class _Mock(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def reply(self, data, kind="application/json", **headers):
        self.send_response(200)
        for name, value in {"content-type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write((data if isinstance(data, str) else json.dumps(data)).encode())

    def log_message(self, *_):
        pass


def code_for(name, asked):
    """What the provider gives `name` for an authorization request's parameters."""
    return f"{name}.{asked['code_challenge']}.{int('read-memberships' in asked['scope'].split())}"


class _OpenId(_Handler):
    def do_GET(self):
        if self.path == "/userinfo":
            name, memberships = self.headers["authorization"].removeprefix("Bearer ").split(".")
            orgs = [{"preferred_username": "Acme"}] if name == "insider" and memberships == "1" else []
            self.reply({"sub": f"id-{name}", "preferred_username": name, "orgs": orgs})
        else:
            own = {f"{name}_endpoint": f"{self.server.url}/{name}" for name in ("token", "userinfo")}
            self.reply(own | {"authorization_endpoint": self.server.authorize or self.server.url})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        name, challenge, memberships = form["code"].split(".")
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        good = self.headers["authorization"] == "Basic " + base64.b64encode(b"app:secret").decode()
        granted = {"access_token": f"{name}.{memberships}", "token_type": "bearer"}
        self.reply(granted if good and proof.rstrip("=") == challenge else {"error": "invalid_grant"})


class Provider(_Mock):
    """Only "insider" is in the organisation Acme, and that shows only with the scope read-memberships."""

    def __init__(self, authorize=None):
        super().__init__(_OpenId)
        self.url, self.authorize = f"http://127.0.0.1:{self.server_port}", authorize
        self.env = {
            "OPENID_PROVIDER_URL": self.url,
            "OAUTH_CLIENT_ID": "app",
            "OAUTH_CLIENT_SECRET": "secret",
        }


class _Sites(_Handler):
    def handle(self):
        with suppress(OSError):  # The browser has left, or it is its own traffic in plain HTTP.
            super().handle()

    def do_GET(self):
        url = urlsplit(self.path)
        if f"https://{self.headers['host']}" == SPACE:
            self.proxy()
        elif url.path == "/oauth/authorize":
            asked = dict(parse_qsl(url.query))
            links = (
                f'<a href="{asked["redirect_uri"]}?'
                f'{urlencode({"state": asked["state"], "code": code_for(name, asked)})}">{name}</a> '
                for name in ("insider", "outsider")
            )
            # The strictest that it could be: never in a frame, and cut off from the page that opened it.
            self.reply(
                "".join(links), "text/html", x_frame_options="DENY", cross_origin_opener_policy="same-origin"
            )
        else:
            self.reply(_SPACE_PAGE % SPACE, "text/html")

    def proxy(self):
        headers = {**self.headers, "X-Forwarded-Proto": "https", "Connection": "close"}
        if token := self.headers["x-visitor"]:
            headers["X-IP-Token"] = token
        app = http.client.HTTPConnection("127.0.0.1", self.server.app_port)
        app.request(
            self.command, self.path, self.rfile.read(int(self.headers["content-length"] or 0)), headers
        )
        with app.getresponse() as response:
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            while data := response.read1():
                self.wfile.write(data)

    do_POST = do_GET


class Sites(_Mock):
    """Both sites on one port. `chromium_arguments` send a browser there, and nowhere else."""

    request_queue_size = 128

    def __init__(self, folder, app_port):
        super().__init__(_Sites)
        self.app_port, pem = app_port, folder / "sites.pem"
        make = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=mock"
        subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.chromium_arguments = [
            f"--host-resolver-rules=MAP * 127.0.0.1:{self.server_port}",
            "--no-proxy-server",
            "--ignore-certificate-errors",
            "--test-third-party-cookie-phaseout",
        ]
