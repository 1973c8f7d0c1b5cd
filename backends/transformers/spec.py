from backends.spec import LAUNCH_KEYS, WORKER_KEYS, EngineSpec, Keys, Package

SPEC = EngineSpec(
    title="transformers",
    backend="backends.transformers.backend:TransformersBackend",
    keys=Keys(WORKER_KEYS, {*LAUNCH_KEYS, "version", "device", "attention", "weights"}),
    package=Package(None, ("torch", "torchvision", "accelerate", "pillow", "llguidance", "num2words")),
    gpu_defaults={"hf": {}},
)
