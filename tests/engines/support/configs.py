"""Backends that vlmdiff launches itself, on the toy unless given another model.

The CPU stand-ins enter through `command`, `env` and `options` alone. With VLMDIFF_TEST_GPU=1 there
are none, and vlmdiff installs the official engines as it does for a user.
"""

import json
import os
from pathlib import Path

from tests.engines.support.environments import KEEP_BYTECODE, python
from tests.support.toy import toy_folder
from vlmdiff.config.backend import BackendConfig

ON_GPU = os.environ.get("VLMDIFF_TEST_GPU") == "1"
DTYPE = "bfloat16" if ON_GPU else "float32"
"""The one type that all three have: LMDeploy has float32 only through its stand-in."""
CONTEXT = 512

_SHARED_CORES = {"OMP_NUM_THREADS": "1"}
_VLLM_ON_CPU = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "TORCHDYNAMO_DISABLE": "1",
}


def _stand_in(environment, script, env):
    if ON_GPU:
        return {}
    command = (python(environment), "-P", str(Path(__file__).with_name(script)))
    return {"command": command, "env": KEEP_BYTECODE | _SHARED_CORES | env}


def _config(model, fields, changes):
    """Changes to `options` and `env` add to them."""
    merged = {key: fields.get(key, {}) | changes[key] for key in ("options", "env") if key in changes}
    return BackendConfig(**{"model": str(model or toy_folder())} | fields | changes | merged)


def transformers(model=None, **changes):
    return _config(model, {"engine": "transformers", "dtype": DTYPE}, changes)


def vllm(model=None, **changes):
    options = {
        "max_model_len": CONTEXT,
        "max_num_seqs": 4,
        "enforce_eager": True,
        "skip_mm_profiling": True,
        "limit_mm_per_prompt": {"image": 8, "video": 0},
    }
    if ON_GPU:
        options["gpu_memory_utilization"] = 0.15
    fields = {"engine": "vllm", "dtype": DTYPE, "options": options}
    return _config(model, fields | _stand_in("vllm-cpu", "vllm_on_cpu.py", _VLLM_ON_CPU), changes)


def lmdeploy(model=None, **changes):
    # The stand-in covers the PyTorch backend only.
    options = {
        "backend": "pytorch",
        "max_batch_size": 2,
        "session_len": CONTEXT,
        "cache_max_entry_count": 0.01,
    }
    fields = {"engine": "lmdeploy", "options": options} | ({"dtype": DTYPE} if ON_GPU else {})
    return _config(model, fields | _stand_in("lmdeploy", "lmdeploy_on_cpu.py", {}), changes)


def three_engines(model=None):
    return {"hf": transformers(model), "vllm": vllm(model), "lmdeploy": lmdeploy(model)}


def toml(backends, **top):
    """A vlmdiff.toml with these BackendConfigs by name, after top-level keys such as `reference`."""
    lines = _pairs(top)
    for name, backend in backends.items():
        lines += [
            f"\n[backends.{_value(name)}]",
            *_pairs(backend.model_dump(mode="json", exclude_defaults=True)),
        ]
    return "\n".join(lines) + "\n"


def _pairs(table):
    return [f"{_value(key)} = {_value(value)}" for key, value in table.items()]


def _value(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)
