from backends.spec import LAUNCH_KEYS, SERVER_KEYS, EngineSpec, Keys, Package

SPEC = EngineSpec(
    title="vLLM",
    backend="backends.vllm.launched:LaunchedVllmBackend",
    attached_backend="backends.vllm.backend:VllmBackend",
    keys=Keys(SERVER_KEYS, {*LAUNCH_KEYS, "version", "attention", "served_name"}),
    package=Package("0.35.0", needs_gpu=True),
    parallel_options=(("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),),
    share_option="gpu_memory_utilization",
    # A model's whole context rarely fits in a share of a GPU. With -1, vLLM takes as much as fits.
    gpu_defaults={"vllm": {"max_model_len": -1, "limit_mm_per_prompt": {"video": 0}}},
)
