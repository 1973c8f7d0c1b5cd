from backends.spec import LAUNCH_KEYS, WORKER_KEYS, EngineSpec, Keys

SPEC = EngineSpec(
    title="a script",
    backend="backends.script.backend:ScriptBackend",
    keys=Keys(WORKER_KEYS, {*LAUNCH_KEYS, "script", "device", "attention"}, needed="script"),
)
