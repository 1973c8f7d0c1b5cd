from backends.spec import server_spec

SPEC = server_spec("ms-swift", "backends.ms_swift.backend:MsSwiftBackend")
