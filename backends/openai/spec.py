from backends.spec import SERVER_KEYS, EngineSpec, Keys

SPEC = EngineSpec(
    title="an OpenAI-compatible server",
    backend="backends.openai.backend:OpenAIBackend",
    keys=Keys(SERVER_KEYS, set(), needed="url"),
)
