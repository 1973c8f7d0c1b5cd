from contextlib import suppress

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from storage.db.database import Database
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config, load_config, parse_config
from vlmdiff.config.server import AccessConfig
from vlmdiff.errors import InputError, VlmdiffError

TEXT = '[access]\nmode = "proxy"\nroot_path = "tools/vlmdiff/"\n[access.roles]\n"zoë" = "admin"\n'
KEYS = sorted({*Config.model_fields, *AccessConfig.model_fields, *BackendConfig.model_fields, "folder"})
VALUES = st.recursive(
    st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["http://[", "/", "::"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_config_means_the_same_however_it_was_saved(encoding, ending):
    access = parse_config(TEXT.replace("\n", ending).encode(encoding), "it").access
    assert (access.mode, access.root_path, access.roles) == ("proxy", "/tools/vlmdiff", {"zoë": "admin"})


@given(st.binary(max_size=40), st.integers(0, len(TEXT)))
def test_damaged_bytes_give_a_config_or_a_plain_error(junk, at):
    try:
        assert isinstance(parse_config(TEXT.encode()[:at] + junk + TEXT.encode()[at:], "it"), Config)
    except InputError as error:
        assert str(error).startswith("it")


@given(st.sampled_from(["", "[access]\n", "[backends.a]\nengine = 'vllm'\n"]), st.sampled_from(KEYS), VALUES)
def test_any_value_under_any_key_gives_a_config_or_a_plain_error(table, key, value):
    with suppress(InputError):
        assert isinstance(parse_config((table + tomlkit.dumps({key: value})).encode(), "it"), Config)


def test_variables_win_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text(TEXT, "utf-8")
    monkeypatch.setenv("VLMDIFF_CONFIG", str(tmp_path / "c.toml"))
    monkeypatch.setenv("VLMDIFF_ACCESS", "accounts")
    monkeypatch.setenv("VLMDIFF_DATABASE_URL", "postgres://me:hunter2@db/log")
    config = load_config(None)
    assert (config.access.mode, config.access.root_path) == ("accounts", "/tools/vlmdiff")
    assert config.database_url.get_secret_value() == "postgres://me:hunter2@db/log"
    assert "hunter2" not in repr(config) + config.model_dump_json()


@pytest.mark.parametrize(
    "url", ["postgresql://me:hun@ter2@127.0.0.1/log", "postgresql://me:ter2@127.0.0.1:port/log"]
)
def test_a_malformed_database_url_is_refused_without_showing_its_password(url):
    with pytest.raises(VlmdiffError, match="must look like") as refusal:
        Database(url)
    assert "ter2" not in str(refusal.value)


def test_a_backend_that_refuses_remote_code_keeps_refusing_it():
    backends = {"a": {"engine": "transformers"}, "b": {"engine": "transformers", "trust_remote_code": False}}
    config = Config.parse({"backends": backends}, "The config").with_flags(None, trust_remote_code=True)
    assert [config.backend(name).trust_remote_code for name in backends] == [True, False]
