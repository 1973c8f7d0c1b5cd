"""Which builds of torch and of an engine can use this machine's NVIDIA driver and GPUs.

PyPI's builds are for CUDA 13. torch also publishes one for CUDA 12.6, which runs on any CUDA 12 driver.
"""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from vlmdiff.sentences import say

CUDA_12, CUDA_13 = "cu126", "cu130"
"""uv's names for them."""
_TURING, _BLACKWELL = (7, 5), (10, 0)
# It reads the file, because importing torch takes seconds.
_READ_TORCH_VERSION = """
import importlib.util, pathlib
print(pathlib.Path(importlib.util.find_spec("torch").origin).with_name("version.py").read_text())
"""


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: int
    """The newest major version of CUDA that it runs."""
    capabilities: tuple[tuple[int, int], ...]
    """Each GPU's compute capability."""

    def obstacle(self, cuda: int) -> str | None:
        """Why a build for that major version of CUDA cannot run here. 0 is a build for the CPU only."""
        if not cuda:
            return say("is built without CUDA")
        if cuda > self.cuda:
            driver = {12: 525, 13: 580}.get(cuda)
            needed = say("NVIDIA driver {driver}" if driver else "a newer NVIDIA driver", driver=driver)
            return say(
                "is built for CUDA {cuda}, which needs {needed}, and this machine has {version}",
                cuda=cuda,
                needed=needed,
                version=self.version,
            )
        if cuda >= 13 and max(self.capabilities, default=_TURING) < _TURING:
            return say("is built for CUDA {cuda}, which has dropped GPUs as old as this machine's", cuda=cuda)
        return None

    @property
    def needs_cuda_12(self) -> bool:
        """Whether only the driver is too old for CUDA 13. A current engine has no kernels for older GPUs."""
        return self.cuda == 12 and max(self.capabilities, default=_TURING) >= _TURING

    @property
    def torch_backend(self) -> str | None:
        """The build of a current torch that runs here, if there is one."""
        if not self.obstacle(13):
            return CUDA_13
        return None if self.obstacle(12) or max(self.capabilities, default=_TURING) >= _BLACKWELL else CUDA_12


def driver() -> Driver | None:
    """None without a driver, or with one that does not say."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return Driver(
                pynvml.nvmlSystemGetDriverVersion(),
                pynvml.nvmlSystemGetCudaDriverVersion_v2() // 1000,  # libcuda's, so cuda-compat counts
                tuple(map(pynvml.nvmlDeviceGetCudaComputeCapability, handles)),
            )
        finally:
            pynvml.nvmlShutdown()
    return None


def torch_obstacle(python: str, found: Driver) -> str | None:
    """Why that interpreter's torch cannot use the GPUs. None also if it has no torch."""
    try:
        source = subprocess.run(
            [python, "-c", _READ_TORCH_VERSION], capture_output=True, check=True, text=True, timeout=30
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    built = re.search(r"^cuda\b[^=\n]*= *['\"](\d+)", source, re.M)
    return found.obstacle(int(built[1]) if built else 0)
