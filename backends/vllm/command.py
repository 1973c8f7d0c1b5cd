"""The `vllm serve` command for a backend."""

import asyncio
import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from backends.launch.checkpoint import Checkpoint
from backends.launch.gpu.gpus import visible_gpus
from backends.launch.gpu.memory import Demand
from backends.launch.process import Launch, Process
from backends.vllm.backend import VllmBackend
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say

EVIDENCE_FLAGS = ("enable_scale_out", "trust_request_mm_kwargs", "trust_request_chat_template")
_RESERVED = ("host", "port", "uds", "api_key", "model")
_SPREADING = ("pipeline_parallel_size", "data_parallel_size")
_SEVERAL_MACHINES = ("distributed_executor_backend", "nnodes", "data_parallel_address")
# It reads files, because importing vLLM takes many seconds.
_INSPECT = """
import sys
sys.path = list(filter(None, sys.path))  # not the working folder
import importlib.metadata, importlib.util, json, pathlib
root = pathlib.Path(importlib.util.find_spec("vllm").origin).parent
source = "".join(path.read_text("utf-8") for path in root.glob("entrypoints/**/cli_args.py"))
versions = {name: importlib.metadata.version(name) for name in ("torch", "transformers", "pillow")}
fits = any("-1 or 'auto'" in path.read_text("utf-8") for path in root.glob("config/model.py"))
print(json.dumps([[flag for flag in sys.argv[1:] if flag in source], versions, fits]))
"""


@dataclass(frozen=True)
class Installation:
    flags: Sequence[str] = EVIDENCE_FLAGS
    """Those of the evidence flags that it has: an older release would not start with the others."""
    libraries: dict[str, str] = field(default_factory=dict)
    fits_context: bool = True
    """Whether it takes a max_model_len of -1."""


async def inspect(python: str) -> Installation:
    """If it cannot be read, the launch itself will say why."""
    command = [python, "-c", _INSPECT, *EVIDENCE_FLAGS]
    try:
        done = await asyncio.to_thread(subprocess.run, command, capture_output=True, check=True, timeout=30)
        return Installation(*json.loads(done.stdout))
    except (OSError, subprocess.SubprocessError, ValueError):
        return Installation()


def launch(
    config: BackendConfig,
    interpreter: Sequence[str],
    installed: Installation,
    process: Process,
    checkpoint: Checkpoint | None = None,
) -> Launch:
    if not config.model:
        raise EngineError(say("Name the model to launch: set model in the config, or pass --model."))
    if config.model.startswith((".", "/", "~")) and not os.path.exists(config.model):
        raise EngineError(say("The model folder {model} does not exist.", model=config.model))
    options = _options(config, installed, checkpoint or Checkpoint())
    options |= {"host": process.host, "port": process.port}
    arguments = [word for name, value in options.items() for word in _flag(name, value)]
    # The key is in the environment, since every user of the machine can read a command line.
    env = {"VLLM_API_KEY": str(process.key), "PYTHONSAFEPATH": "1"}
    if "VLLM_HOST_IP" not in os.environ and not any(
        options.get(name, "mp") != "mp" for name in _SEVERAL_MACHINES
    ):
        env["VLLM_HOST_IP"] = "127.0.0.1"
    serve = [*interpreter, "-m", "vllm.entrypoints.cli.main", "serve", config.model, *arguments]
    return Launch(serve, env, str(Path(__file__).with_name("plugin")))


def given_options(config: BackendConfig) -> dict[str, Any]:
    return {name.lstrip("-").replace("-", "_"): value for name, value in config.options.items()}


def _options(config: BackendConfig, installed: Installation, checkpoint: Checkpoint) -> dict[str, Any]:
    given = given_options(config)
    if taken := [name for name in _RESERVED if name in given]:
        raise EngineError(
            say("Remove {taken} from options: vlmdiff sets it for a server that it launches.", taken=taken[0])
        )
    gpu_count = len(config.gpus or ())
    adapters = bool(given.get("lora_modules"))
    defaults = {
        "dtype": config.dtype,
        "revision": config.revision,
        "trust_remote_code": config.trust_remote_code or None,
        "attention_backend": config.attention,
        "mm_processor_kwargs": config.processor or None,
        "gpu_memory_utilization": config.memory_share,
        "tensor_parallel_size": gpu_count if gpu_count > 1 and not given.keys() & _SPREADING else None,
        "enable_lora": adapters or None,
        "served_model_name": None if adapters else config.served_name,
        "generation_config": "vllm",  # no default from the model's files
        **dict.fromkeys(installed.flags, True),
    }
    if "config" not in given:  # a flag would win over the user's file of options
        # A model's whole context rarely fits in a share of a GPU. With -1, vLLM takes as much as fits.
        defaults["max_model_len"] = -1 if installed.fits_context else None
        defaults["max_num_seqs"] = _sequences(config, checkpoint, given)
        given = _with_entry(given, "limit_mm_per_prompt", "video", 0)  # else it sets memory aside for one
        # Qwen-VL's config names the text model, which vLLM refuses.
        if "QWenLMHeadModel" in checkpoint.architectures:
            given = _with_entry(given, "hf_overrides", "architectures", ["QwenVLForConditionalGeneration"])
    unwanted = {name for name in EVIDENCE_FLAGS if given.get(name) is False}
    return {k: value for k, value in (defaults | given).items() if value is not None and k not in unwanted}


def _sequences(config: BackendConfig, checkpoint: Checkpoint, given: dict[str, Any]) -> int:
    """As many as vlmdiff sends at once, if they fit. vLLM's own default is for a whole card: up to 1,024."""
    wanted = config.concurrency or VllmBackend.usual_concurrency
    if isinstance(step := given.get("max_num_batched_tokens"), int):  # it refuses more sequences than that
        wanted = min(wanted, step)
    demand = Demand(config, checkpoint)
    used = [gpu for number, gpu in enumerate(visible_gpus()) if number in (config.gpus or (0,)) and gpu.total]
    if not used:
        return wanted
    memory = min(gpu.total for gpu in used) * (demand.stated_share or 1)
    return demand.sequences_within(memory, demand.stated_width or 1, wanted)


def _with_entry(given: dict[str, Any], option: str, key: str, value: Any) -> dict[str, Any]:
    """Add to an option that is a table, in the form that the user gave it, unless they have set that key."""
    if any(name.startswith(f"{option}.") for name in given):
        return {f"{option}.{key}": json.dumps(value)} | given
    table = given.get(option, {})
    with suppress(TypeError, ValueError):
        table = json.loads(table)
    return given | {option: {key: value} | table} if isinstance(table, dict) else given


def _flag(name: str, value: Any) -> list[str]:
    head, dot, rest = name.partition(".")  # `--limit-mm-per-prompt.image` keeps its key as it is
    flag = head.replace("_", "-") + dot + rest
    if isinstance(value, bool) and not dot:
        return [f"--{flag}" if value else f"--no-{flag}"]
    items = value if isinstance(value, list) else [value]
    words = [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]
    return [f"--{flag}", *words] if words else []
