"""vlmdiff.toml. Only it and the command line name URLs, paths, commands and templates."""

import json
import os
import re
import tomllib
from functools import partial
from pathlib import Path
from typing import Annotated, Self

import platformdirs
from pydantic import (
    PositiveFloat,
    PositiveInt,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.server import AccessConfig, BucketConfig, RetentionConfig, TrafficConfig
from vlmdiff.config.turns import TurnGroup
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.mistakes import syntax_mistake
from vlmdiff.values import Value

DEFAULT_FILE = "vlmdiff.toml"
BACKEND_NAME = r"^\w[\w.+-]{0,63}$"
BackendName = Annotated[str, StringConstraints(pattern=BACKEND_NAME)]


class DiagnosisConfig(Value):
    experiments: PositiveInt = 300
    """The most model calls that one column's diagnosis may make."""
    seconds: PositiveFloat = 300
    """The most time that one column's diagnosis may take. Unless this is set, a slow model gets more."""


class Config(Value):
    model: str | None = None
    trust_remote_code: bool = False
    """Every backend that vlmdiff launches may run the code that comes with its model."""
    reference: str | None = None
    backends: dict[BackendName, BackendConfig] = {}
    """Empty means the defaults for this machine."""
    turns: tuple[TurnGroup, ...] = ()
    limits: Limits = Limits()
    diagnosis: DiagnosisConfig = DiagnosisConfig()
    database_url: SecretStr | None = None
    """PostgreSQL, in place of runs.db."""
    access: AccessConfig = AccessConfig()
    retention: RetentionConfig = RetentionConfig()
    bucket: BucketConfig | None = None
    traffic: TrafficConfig = TrafficConfig()

    @field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None and not re.match(r"postgres(ql)?(\+\w+)?://", url.get_secret_value().strip()):
            raise ValueError("must look like postgresql://user@host/database")
        return url

    @model_validator(mode="after")
    def _reference_exists(self) -> Self:
        if self.backends and self.reference is not None and self.reference not in self.backends:
            raise ValueError(f"reference {self.reference!r} is not one of: {', '.join(self.backends)}")
        return self

    @model_validator(mode="after")
    def _bucket_needs_sqlite(self) -> Self:
        if self.bucket and self.database_url:
            raise ValueError("a bucket keeps copies of SQLite, so it cannot be used with database_url")
        return self

    def with_flags(self, model: str | None, trust_remote_code: bool) -> Self:
        """With `--model` and `--trust-remote-code`, where they were given."""
        return self.replace(
            model=model or self.model, trust_remote_code=trust_remote_code or self.trust_remote_code
        )

    def backend(self, name: str) -> BackendConfig:
        """A backend's config, with the shared model filled in."""
        backend = self.backends[name]
        own_word = backend.url or "trust_remote_code" in backend.model_fields_set
        trusted = backend.trust_remote_code if own_word else self.trust_remote_code
        return backend.replace(model=backend.model or self.model, trust_remote_code=trusted)


def home() -> Path:
    """The folder for the database and logs."""
    return Path(os.environ.get("VLMDIFF_HOME") or platformdirs.user_data_dir("vlmdiff")).expanduser()


def cache_folder() -> Path:
    """The folder for engine environments."""
    return Path(os.environ.get("VLMDIFF_CACHE") or platformdirs.user_cache_dir("vlmdiff")).expanduser()


def load_config(path: Path | None, environment: bool = True) -> Config:
    """Read `path`, or else VLMDIFF_CONFIG, or else vlmdiff.toml in the working folder if there is one."""
    named = path or os.environ.get("VLMDIFF_CONFIG")
    file = Path(named or DEFAULT_FILE)
    config = _read(file) if named or file.exists() else Config()
    return _with_environment(config) if environment else config


def _with_environment(config: Config) -> Config:
    """A container is configured through variables, which win over the file."""
    if url := os.environ.get("VLMDIFF_DATABASE_URL"):
        checked = Config.parse({"database_url": url, "bucket": config.bucket}, "VLMDIFF_DATABASE_URL")
        config = config.replace(database_url=checked.database_url)
    if mode := os.environ.get("VLMDIFF_ACCESS", "").strip():
        access = AccessConfig.parse({"mode": mode}, "VLMDIFF_ACCESS")
        config = config.replace(access=config.access.replace(mode=access.mode))
    return config


def _read(path: Path) -> Config:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    return _anchored(parse_config(data, str(path)), path.resolve().parent)


def parse_config(data: bytes, name: str) -> Config:
    try:
        return Config.parse(tomllib.loads(data.decode(json.detect_encoding(data))), name)
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Write a Windows path in 'single quotes'." if b"\\" in data else ""
        raise InputError(f"{name} is not valid TOML: {syntax_mistake(error)}.{hint}") from None


def located(name: str | None, folder: Path) -> str | None:
    """A name that is no file in the folder stays a name."""
    path = name and os.path.abspath(folder / os.path.expanduser(name))
    return path if path and os.path.exists(path) else name


def _anchored(config: Config, folder: Path) -> Config:
    """Paths in a config are relative to its own folder."""
    locate = partial(located, folder=folder)
    backends = {
        name: b.replace(model=locate(b.model), script=locate(b.script), python=locate(b.python))
        for name, b in config.backends.items()
    }
    bucket = config.bucket and config.bucket.replace(folder=folder / config.bucket.folder.expanduser())
    return config.replace(model=locate(config.model), backends=backends, bucket=bucket)
