from backends.spec import server_spec

SPEC = server_spec("transformers serve", "backends.transformers_serve.backend:TransformersServeBackend")
