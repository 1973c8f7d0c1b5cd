"""As much of ZeroGPU as there can be with no GPU, for the real `spaces` package. It is no GPU.

DeviceApi mocks the service that `spaces` asks for a GPU. Run as a module, this is `vlmdiff`, whose forks put
on the CPU what `spaces` sends to CUDA. The app's own process is left as it is, so it loads the weights under
`spaces`' CUDA emulation and packs them to disk, and a fork has only what it reads back from there.
"""

import base64
import json
import mmap
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from tests.support.server import App


def quota_token(name):
    """Shaped as a JWT, because `spaces` reads its payload."""
    return f"head.{base64.urlsafe_b64encode(json.dumps({'user': name}).encode()).decode()}.signature"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url, api = urlsplit(self.path), self.server
        asked = dict(parse_qsl(url.query))
        status, body, kind = 200, "{}", "application/json"
        if url.path == "/startup-report":
            api.startups += 1
        elif url.path == "/allow":
            api.forks.append(int(asked["pid"]))
        elif url.path == "/release":
            api.lent.discard(asked["allowToken"])
        elif refusal := api.schedule(asked):
            status, body, kind = refusal
        else:
            api.lent.add(loan := os.urandom(8).hex())
            body = json.dumps({"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "", "allowToken": loan})
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class DeviceApi(ThreadingHTTPServer):
    OVER_QUOTA = (429, '{"left": 12, "wait": 11520}', "application/json")
    TOO_MANY_CALLS = (429, '{"left": 100, "wait": 0}', "application/json")
    TOO_LONG = (429, '{"left": 100, "wait": -1}', "application/json")
    EXPIRED = (401, "{}", "application/json")
    QUEUE_TIMED_OUT = (200, "event: failed\n\n", "text/event-stream")
    BROKEN = (500, "{}", "application/json")

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.startups, self.calls, self.forks, self.lent = 0, [], [], set()
        self.refusals = {}
        """By quota token."""
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def schedule(self, asked):
        self.calls.append(asked)
        return self.refusals.get(asked.get("token"))

    def calls_by(self, token):
        return [call for call in self.calls if call.get("token") == token]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ZeroGpuApp(App):
    def __init__(self, folder, config, api, env=None):
        space = {
            "SPACE_ID": "acme/vlmdiff",
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{api.server_port}",
            "ZEROGPU_OFFLOAD_DIR": str(folder / "packed"),
            "ZEROGPU_PROC_SELF_CGROUP_PATH": str(folder / "cgroup"),
            "HF_HUB_OFFLINE": "1",
            "OMP_NUM_THREADS": "1",
        }
        super().__init__(folder, config, space | (env or {}))
        (folder / "cgroup").write_text("0::/space\n")

    def popen(self, *arguments, **options):
        """SPACE_PYTHON can name an environment that was installed from a Space's own requirements."""
        python = os.environ.get("SPACE_PYTHON", sys.executable)
        command = [python, "-m", __name__, *map(str, arguments)]
        root = os.path.abspath(os.path.join(__file__, "../../.."))
        return subprocess.Popen(command, cwd=self.folder, env=self.env | {"PYTHONPATH": root}, **options)


def _cuda_on_cpu():
    if packing := sys.modules.get("spaces.zero.torch.packing"):
        torch = packing.torch
        torch.Tensor.cuda = lambda tensor, **_: tensor.clone()
        torch.Tensor.pin_memory = lambda tensor: tensor
        sys.modules["spaces.zero.torch.patching"]._cuda_synchronize = lambda: None
        packing.torch = SimpleNamespace(
            # Pinned memory begins on a page, as reading with O_DIRECT needs.
            ByteTensor=lambda size: torch.frombuffer(mmap.mmap(-1, size), dtype=torch.uint8),
            Tensor=torch.Tensor,
            cuda=torch.cuda,
            uint8=torch.uint8,
            empty=lambda size, dtype, device: torch.empty(size, dtype=dtype),
            tensor=lambda data, dtype, device: torch.tensor(data, dtype=dtype),
        )


if __name__ == "__main__":
    from vlmdiff.__main__ import main

    os.register_at_fork(after_in_child=_cuda_on_cpu)
    main()
