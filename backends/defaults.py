"""A config as it will run on this machine: what is compared when it names no backends, and where."""

from collections.abc import Iterator

from backends.config_keys import check_keys
from backends.launch.checkpoint import Checkpoint, checkpoint_of
from backends.launch.gpu import gpus
from backends.launch.gpu.placement import place_beside_server
from backends.launch.install.builds import fixed_torch_problem, torch_backend
from backends.registry import ENGINES
from backends.words import listed
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.config.turns import TurnGroup
from vlmdiff.errors import EngineError

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPU_MODEL = "Qwen/Qwen2.5-VL-3B-Instruct"
GPU_MODEL_LICENCE = "the Qwen Research License, which allows non-commercial use only"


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
    config, on_memory = place_beside_server(config, devices, checkpoints)
    remarks = [
        notice,
        *on_versions,
        *on_own_code,
        *_on_the_driver(config),
        *map(_on_turns, config.turns),
        *on_memory,
    ]
    return config, " ".join(dict.fromkeys(filter(None, remarks)))


def _checkpoints(config: Config) -> dict[str, Checkpoint]:
    """Those of the backends that go on a GPU. Each is read once."""
    backends = {name: backend for name in config.backends if gpus.wants_gpu(backend := config.backend(name))}
    distinct = {(backend.model, backend.revision): backend for backend in backends.values()}
    read = {source: checkpoint_of(backend) for source, backend in distinct.items()}
    return {name: read[backend.model, backend.revision] for name, backend in backends.items()}


def _with_last_versions(config: Config, checkpoints: dict[str, Checkpoint]) -> tuple[Config, list[str]]:
    """A model that its engine has dropped gets the last release with it, unless the config names one."""
    backends, remarks = dict(config.backends), []
    for name, checkpoint in checkpoints.items():
        backend, spec = config.backend(name), ENGINES.get(backends[name].engine)
        if not spec or backend.version or backend.python or backend.command:
            continue
        lasts = [spec.package.last_versions.get(architecture) for architecture in checkpoint.architectures]
        if lasts and all(lasts) and not any("model_impl" in key.replace("-", "_") for key in backend.options):
            backends[name] = backends[name].replace(version=lasts[0])
            remarks.append(
                f"{spec.title} dropped {backend.model} after {lasts[0]}, so that release is used for it. "
                "Set version to choose another."
            )
    return config.replace(backends=backends), remarks


def _with_versions_for_own_code(config: Config) -> tuple[Config, list[str]]:
    """Under a later major version such code can load and still compute wrongly, so that is not tried."""
    backends, remarks = dict(config.backends), []
    for name in config.backends:
        backend = config.backend(name)
        chosen = backend.version or backend.python or backend.command
        if backend.engine != "transformers" or not backend.trust_remote_code or chosen:
            continue
        if (code := checkpoint_of(backend).own_code) and code.older_transformers:
            backends[name] = backends[name].replace(version=code.older_transformers)
            remarks.append(
                f"The code of {backend.model} was written for transformers {code.older_transformers}, so "
                "that release is used for it. Set version to choose another."
            )
    return config.replace(backends=backends), remarks


def _on_the_driver(config: Config) -> Iterator[str]:
    """Said now, and not only when the engine starts, so that `doctor --no-start` shows it too."""
    for name in config.backends:
        if spec := ENGINES.get((backend := config.backend(name)).engine):
            if problem := fixed_torch_problem(spec.package, backend):
                yield f"{name} cannot use the GPU. {problem}"
            try:
                if build := torch_backend(backend.engine, spec.package, backend):
                    yield f"The usual torch cannot use this GPU, so {name} gets torch's {build} build."
            except EngineError as error:
                yield f"{name} cannot start. {error}"


def _on_turns(group: TurnGroup) -> str:
    return (
        f"{listed(group.backends)} do not fit in memory together, so they take turns, {group.at_once} at a "
        "time: an answer may wait for its engine to load."
    )


def _one_tile(model: str) -> dict[str, bool]:
    return {"do_image_splitting": False} if "smolvlm" in model.lower() else {}


def _on_cpu(config: Config) -> tuple[Config, str]:
    model = config.model or SMALL_MODEL
    backends = {
        f"hf-{dtype}": BackendConfig(engine="transformers", dtype=dtype, processor=_one_tile(model))
        for dtype in ("float32", "bfloat16")
    }
    notice = (
        f"No backends are configured and there is no NVIDIA GPU, so this compares {model} in transformers "
        f"float32 and bfloat16{', one tile per image' if _one_tile(model) else ''}."
    )
    return config.replace(model=model, backends=backends), notice


def _on_gpus(config: Config) -> tuple[Config, str]:
    model = config.model or GPU_MODEL
    backends = {
        name: BackendConfig(engine=engine, options=options)
        for engine, spec in ENGINES.items()
        for name, options in spec.gpu_defaults.items()
    }
    titles = [spec.title for spec in ENGINES.values() if spec.gpu_defaults]
    config = config.replace(model=model, backends=backends)
    notice = f"No backends are configured, so this compares {model} in {listed(titles)}."
    if model == GPU_MODEL:
        notice += f" The model is under {GPU_MODEL_LICENCE}."
    return config, notice
