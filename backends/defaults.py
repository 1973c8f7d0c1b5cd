"""A config as it will run on this machine: what is compared when it names no backends, and where."""

from collections.abc import Iterator
from contextlib import suppress

from backends.config_keys import check_keys
from backends.launch.checkpoint import Checkpoint, checkpoint_of
from backends.launch.gpu import gpus
from backends.launch.gpu.off_the_gpu import in_float32_on_a_cpu, with_room_for_the_reference
from backends.launch.gpu.placement import place_beside_server
from backends.launch.install.builds import (
    check_model,
    fixed_torch_problem,
    last_for_the_driver,
    torch_backend,
)
from backends.registry import ENGINES
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.config.turns import TurnGroup
from vlmdiff.errors import EngineError
from vlmdiff.sentences import joined, listed, say

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPU_MODEL = "Qwen/Qwen2.5-VL-3B-Instruct"


def with_default_backends(config: Config) -> tuple[Config, str]:
    """This machine's backends, if the config has none, and a sentence about them."""
    if config.backends:
        return config, ""
    config, notice = _on_gpus(config) if gpus.visible_gpus() else _on_cpu(config)
    Config.parse(config.model_dump(include={"reference", "backends"}), "With the default backends")
    return config, notice


def with_defaults(config: Config) -> tuple[Config, str]:
    """The config checked and placed on the GPUs, and a few sentences on what was chosen for the user."""
    devices = gpus.visible_gpus()
    config, notice = with_default_backends(config)
    check_keys(config)
    checkpoints = _checkpoints(config) if devices else {}
    config, on_versions = _with_last_versions(config, checkpoints)
    config, on_own_code = _with_versions_for_own_code(config)
    obstacles = {name: _obstacle(config.backend(name), found) for name, found in checkpoints.items()}
    config, on_memory = _placed(config, devices, checkpoints, [name for name in obstacles if obstacles[name]])
    config = in_float32_on_a_cpu(config, devices)
    remarks = [
        notice,
        *on_versions,
        *on_own_code,
        *(joined([say("{name} cannot start.", name=name), why]) for name, why in obstacles.items() if why),
        *_on_the_driver(config),
        *map(_on_turns, config.turns),
        *on_memory,
    ]
    return config, joined(dict.fromkeys(remarks))


def _checkpoints(config: Config) -> dict[str, Checkpoint]:
    """Those of the backends that go on a GPU. Each is read once."""
    backends = {name: backend for name in config.backends if gpus.wants_gpu(backend := config.backend(name))}
    distinct = {(backend.model, backend.revision): backend for backend in backends.values()}
    read = {source: checkpoint_of(backend) for source, backend in distinct.items()}
    return {name: read[backend.model, backend.revision] for name, backend in backends.items()}


def _with_last_versions(config: Config, checkpoints: dict[str, Checkpoint]) -> tuple[Config, list[str]]:
    """A model or a driver that an engine has dropped gets the last release for it, unless one is named."""
    backends = dict(config.backends)
    remarks: list[str] = []
    for name, checkpoint in checkpoints.items():
        backend, spec = config.backend(name), ENGINES.get(backends[name].engine)
        if not spec or backend.version or backend.python or backend.command:
            continue
        lasts = [spec.package.last_versions.get(architecture) for architecture in checkpoint.architectures]
        if lasts and all(lasts) and not any("model_impl" in key.replace("-", "_") for key in backend.options):
            backends[name] = backends[name].replace(version=lasts[0])
            remarks.append(
                say(
                    "{title} dropped {model} after {last}, so that release is used for it. Set version to "
                    "choose another.",
                    title=spec.title,
                    model=backend.model,
                    last=lasts[0],
                )
            )
        if older := last_for_the_driver(spec.package, backend.replace(version=backends[name].version)):
            backends[name] = backends[name].replace(version=older)
            remarks.append(
                say(
                    "The NVIDIA driver is older than 580, so {name} gets {title} {older}, which has a build "
                    "for CUDA 12.",
                    name=name,
                    title=spec.title,
                    older=older,
                )
            )
    return config.replace(backends=backends), remarks


def _with_versions_for_own_code(config: Config) -> tuple[Config, list[str]]:
    """Under a later major version such code can load and still compute wrongly, so that is not tried."""
    backends = dict(config.backends)
    remarks: list[str] = []
    for name in config.backends:
        backend = config.backend(name)
        chosen = backend.version or backend.python or backend.command
        if backend.engine != "transformers" or not backend.trust_remote_code or chosen:
            continue
        if (code := checkpoint_of(backend).own_code) and code.older_transformers:
            backends[name] = backends[name].replace(version=code.older_transformers)
            remarks.append(
                say(
                    "The code of {model} was written for transformers {transformers}, so that release is "
                    "used for it. Set version to choose another.",
                    model=backend.model,
                    transformers=code.older_transformers,
                )
            )
    return config.replace(backends=backends), remarks


def _obstacle(backend: BackendConfig, checkpoint: Checkpoint) -> str | None:
    """Why it cannot start. It is said before any download, and so `doctor --no-start` shows it too."""
    try:
        if spec := ENGINES.get(backend.engine):
            check_model(backend.engine, spec.package, backend, checkpoint)
            torch_backend(backend.engine, spec.package, backend)
    except EngineError as error:
        return str(error)
    return None


def _placed(
    config: Config, devices: list[gpus.Gpu], checkpoints: dict[str, Checkpoint], unable: list[str]
) -> tuple[Config, list[str]]:
    """No memory is set aside for a backend that is unable to start."""
    able = config.replace(backends={name: one for name, one in config.backends.items() if name not in unable})
    checkpoints = {name: checkpoint for name, checkpoint in checkpoints.items() if name not in unable}
    able, on_the_reference = with_room_for_the_reference(able, devices, checkpoints)
    able, on_memory = place_beside_server(able, devices, checkpoints)
    return able.replace(backends=config.backends | able.backends), [*on_the_reference, *on_memory]


def _on_the_driver(config: Config) -> Iterator[str]:
    for name in config.backends:
        if spec := ENGINES.get((backend := config.backend(name)).engine):
            if problem := fixed_torch_problem(spec.package, backend):
                yield joined([say("{name} cannot use the GPU.", name=name), problem])
            with suppress(EngineError):  # which is its obstacle
                if build := torch_backend(backend.engine, spec.package, backend):
                    yield say(
                        "The usual torch cannot use this GPU, so {name} gets torch's {build} build.",
                        name=name,
                        build=build,
                    )


def _on_turns(group: TurnGroup) -> str:
    return say(
        "{backends} do not fit in memory together, so they take turns, {once} at a time: an answer may wait "
        "for its engine to load.",
        backends=listed(group.backends),
        once=group.at_once,
    )


def _one_tile(model: str) -> dict[str, bool]:
    return {"do_image_splitting": False} if "smolvlm" in model.lower() else {}


def _on_cpu(config: Config) -> tuple[Config, str]:
    model = config.model or SMALL_MODEL
    backends = {
        f"hf-{dtype}": BackendConfig(engine="transformers", dtype=dtype, processor=_one_tile(model))
        for dtype in ("float32", "bfloat16")
    }
    notice = say(
        "No backends are configured and there is no NVIDIA GPU, so this compares {model} in transformers "
        "float32 and bfloat16, one tile per image."
        if _one_tile(model)
        else "No backends are configured and there is no NVIDIA GPU, so this compares {model} in "
        "transformers float32 and bfloat16.",
        model=model,
    )
    return config.replace(model=model, backends=backends), notice


def _on_gpus(config: Config) -> tuple[Config, str]:
    model = config.model or GPU_MODEL
    checkpoint = checkpoint_of(BackendConfig(engine="transformers", model=model))
    backends, titles, left_out = {}, [], []
    for engine, spec in ENGINES.items():
        if not spec.gpu_defaults:
            continue
        backend = BackendConfig(engine=engine, model=model)
        backend = backend.replace(version=last_for_the_driver(spec.package, backend))
        # The reference stays whatever its obstacle, since it can be put on the CPU.
        if spec.package.needs_gpu and (why := _obstacle(backend, checkpoint)):
            left_out.append(joined([say("{title} is left out.", title=spec.title), why]))
            continue
        titles.append(spec.title)
        for name, options in spec.gpu_defaults.items():
            backends[name] = BackendConfig(engine=engine, options=options)
    notice = [
        say(
            "No backends are configured, so this compares {model} in {titles}.",
            model=model,
            titles=listed(titles),
        ),
        *left_out,
    ]
    if model == GPU_MODEL:
        notice.append(
            say("The model is under the Qwen Research License, which allows non-commercial use only.")
        )
    return config.replace(model=model, backends=backends), joined(notice)
