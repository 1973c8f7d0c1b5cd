from backends.spec import LAUNCH_KEYS, SERVER_KEYS, EngineSpec, Keys, Package
from backends.vllm.dropped import LAST_VERSIONS

SPEC = EngineSpec(
    title="vLLM",
    backend="backends.vllm.launched:LaunchedVllmBackend",
    attached_backend="backends.vllm.backend:VllmBackend",
    keys=Keys(SERVER_KEYS, {*LAUNCH_KEYS, "version", "attention", "served_name"}),
    package=Package(
        "0.35.0",
        needs_gpu=True,
        last_for_cuda_12="0.19.1",
        last_versions=LAST_VERSIONS,
        caps={"0.11.0": "transformers<5"},
    ),
    parallel_options=(("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),),
    share_option="gpu_memory_utilization",
    gpu_defaults={"vllm": {}},
)
