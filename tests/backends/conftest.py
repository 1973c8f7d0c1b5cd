from types import SimpleNamespace

import huggingface_hub.constants
import pynvml
import pytest

from backends.launch import process

GIB = 2**30


@pytest.fixture(autouse=True)
def _quick_supervision(monkeypatch):
    monkeypatch.setattr(process, "POLL_SECONDS", 0.03)


@pytest.fixture
def fake_gpus(monkeypatch):
    """`fake_gpus(80, (80, 20))` has the driver report an idle 80 GiB GPU, and one with 20 GiB free."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)

    def install(*sizes, version="580.95", cuda=13000, capability=(8, 9)):
        memory = [size if isinstance(size, tuple) else (size, size) for size in sizes]

        def handle(index):
            if index >= len(memory):
                raise pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            return index

        driver = {
            "nvmlInit": lambda: None,
            "nvmlShutdown": lambda: None,
            "nvmlSystemGetDriverVersion": lambda: version,
            "nvmlSystemGetCudaDriverVersion_v2": lambda: cuda,
            "nvmlDeviceGetCudaComputeCapability": lambda i: capability,
            "nvmlDeviceGetCount": lambda: len(memory),
            "nvmlDeviceGetHandleByIndex": handle,
            "nvmlDeviceGetName": lambda i: "Simulated GPU",
            "nvmlDeviceGetUUID": lambda i: f"GPU-{i}abc-def",
            "nvmlDeviceGetMemoryInfo": lambda i: SimpleNamespace(
                total=memory[i][0] * GIB, free=memory[i][1] * GIB
            ),
        }
        for name, function in driver.items():
            monkeypatch.setattr(pynvml, name, function)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install
