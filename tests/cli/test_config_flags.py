import re

import pytest

from cli.wiring import read_config
from vlmdiff.errors import InputError


@pytest.fixture(autouse=True)
def _no_config_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configured(*servers, assignments=(), model="org/model"):
    return read_config(None, model, False, servers, assignments)[0]


@pytest.mark.parametrize(
    ("typed", "name", "url"),
    [
        ("http://127.0.0.1:1/", "server", "http://127.0.0.1:1"),
        ("127.0.0.1:1/v1/", "server", "http://127.0.0.1:1/v1"),
        ("prod=localhost:1/v1/chat/completions", "prod", "http://localhost:1/v1"),
        ("v0.9 = [::1]:1/v1/models", "v0.9", "http://[::1]:1/v1"),
        ("localhost:443/a=b", "server", "https://localhost:443/a=b"),
    ],
)
def test_a_server_is_attached_beside_a_reference_however_its_address_is_typed(typed, name, url):
    backends = configured(typed).backends
    assert {name: (one.engine, one.url) for name, one in backends.items()} == {
        "hf": ("transformers", None),
        name: ("openai", url),
    }


def test_servers_add_to_a_config_file_that_has_its_own_reference(tmp_path):
    (tmp_path / "vlmdiff.toml").write_text('model = "a/b"\n[backends.mine]\nengine = "transformers"')
    config = configured("localhost:1", "server=localhost:2", model=None)
    assert {name: one.url for name, one in config.backends.items()} == {
        "mine": None,
        "server-2": "http://localhost:1",
        "server": "http://localhost:2",
    }


def test_set_reaches_any_key_with_its_type():
    assignments = [
        "backends.prod.dtype=float16",
        "backends.prod.overrides.system=Be brief, a=b",
        "backends.hf.revision=1234567",
        "backends.hf.weights=false",
        'backends.hf.processor={"size": {"longest_edge": 512}}',
        "limits.images=2",
        "reference=hf",
    ]
    config = configured("prod=localhost:1", assignments=assignments)
    prod, hf = config.backends["prod"], config.backends["hf"]
    assert (prod.dtype, prod.overrides.system, config.limits.images) == ("float16", "Be brief, a=b", 2)
    assert (hf.revision, hf.weights, hf.processor) == ("1234567", False, {"size": {"longest_edge": 512}})


@pytest.mark.parametrize(
    ("servers", "assignment", "cause"),
    [
        (["localhost"], None, "no port needs its http://"),
        (["a=localhost:1", "a=localhost:2"], None, "names a twice"),
        (["http://me:SECRET@localhost:1"], None, "no password"),
        (["localhost:99999"], None, "--server server: url"),
        (["a=localhost:1"], "backends.b.dtype=float16", "no backend named 'b'. There are: hf, a"),
        (["a=localhost:1"], "backends.a.dtyp=float16", "did you mean dtype?"),
        (["a=localhost:1"], "backends.a.api_key=SECRET", "api_key_env"),
        (["a=localhost:1"], "backends.a.device=cpu", "would be ignored"),
        (["a.1=localhost:1"], "backends.a.1.dtype=float16", "needs quotes"),
        ([], "limits.images=many", "limits.images"),
        ([], "limits", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_and_no_key_is_repeated(servers, assignment, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as refused:
        configured(*servers, assignments=[assignment] if assignment else [])
    assert "SECRET" not in str(refused.value)


def test_with_no_model_a_servers_word_starts_no_download(toy_servers):
    with pytest.raises(InputError, match=r"Add --model NAME.* server says that it runs 'toy'"):
        configured(toy_servers.good, model=None)
