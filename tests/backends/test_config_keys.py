import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.defaults import with_defaults
from backends.registry import ENGINES, build_pool
from tests.support.paths import ROOT
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import DiagnosisConfig, load_config, parse_config
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.transforms import image_steps, message_steps
from vlmdiff.transforms.overrides import Overrides

URL = "url = 'http://127.0.0.1:1'"
MANUAL = (ROOT / "docs" / "configuring.md").read_text("utf-8")


def read(text):
    return with_defaults(parse_config(text if isinstance(text, bytes) else text.encode(), "vlmdiff.toml"))[0]


def backend(engine, lines):
    return read(f"model = 'm'\n[backends.a]\nengine = '{engine}'\n{lines}").backends["a"]


@pytest.mark.parametrize(
    ("engine", "lines", "message"),
    [
        ("vllm", "dtpye = 'float16'", "backends.a: unknown key dtpye; did you mean dtype"),
        ("vllm", "max_model_len = 1", "write options.max_model_len"),
        ("vllm", "temperature = 1", "overrides.decoding.temperature"),
        ("vllm", "system = ''", "write overrides.system"),
        ("vllm", "dtype = 'int4'", "backends.a.dtype: .*bfloat16"),
        ("vllm", "gpus = 2", r"backends.a.gpus: must list the GPUs to use, such as \[0\]"),
        ("vllm", "gpus = [1, 1]", "names a GPU twice"),
        ("vllm", "memory_share = 30", "backends.a.memory_share: .*must be at most 1"),
        ("vllm", "version = 0.10", "backends.a.version: must be a release in quotes"),
        ("vllm", "version = '1/../x'", "backends.a.version: must be a release"),
        ("vllm", "command = 'python -u'", "must list the program and its arguments"),
        ("vllm", "url = 'localhost:8000'", "must look like http://host:port"),
        ("vllm", "overrides.images = ['sharpen']", "unknown image step 'sharpen'"),
        ("vllm", "overrides.decoding.top_p = 2", "top_p"),
        ("vllm", f"{URL}\ngpus = [0]", "backends.a.gpus would be ignored: with url"),
        ("vllm", "api_key_env = 'KEY'", "backends.a.api_key_env would be ignored: .* there is no url"),
        ("vllm", "device = 'cpu'", "backends.a.device would be ignored: the vllm engine has no such key"),
        ("lmdeploy", "attention = 'eager'", "backends.a.attention would be ignored"),
        ("transformers", f"{URL}\noptions.x = 1", "backends.a.options would be ignored"),
        ("vllm", "version = '1.0'\npython = 'p'", "version would be ignored, because python"),
        ("vllm", "memory_share = 0.5\noptions.gpu_memory_utilization = 0.4", "memory_share would be ignored"),
        ("openai", "", "backends.a has no url"),
        ("script", "", "backends.a has no script"),
        ("script", "script = 'nowhere.py'", "nowhere.py, and there is no such file"),
    ],
)
def test_a_mistake_is_named_with_its_place(engine, lines, message):
    with pytest.raises(InputError, match=message):
        backend(engine, lines)


def test_a_launched_engine_needs_a_model_and_the_default_backends_a_reference_among_them():
    with pytest.raises(InputError, match=r"backends\.a has no model.*--model"):
        read("[backends.a]\nengine = 'transformers'")
    with pytest.raises(InputError, match="reference 'prod' is not one of"):
        read("reference = 'prod'")


@pytest.mark.parametrize(
    "line", ["api_key = 'sk-secret'", "api_key_env = 'sk-secret'", "url = 'http://a:sk-secret@h'"]
)
def test_a_key_in_the_wrong_place_is_not_echoed(line):
    with pytest.raises(InputError, match=r"api_key_env") as refusal:
        backend("openai", line)
    assert "sk-secret" not in str(refusal.value)


def test_usual_spellings_are_understood():
    config = backend("vllm", "dtype = 'bf16'\nversion = 'v0.35.0'\nenv.OMP_NUM_THREADS = 4")
    assert (config.dtype, config.version, config.env) == ("bfloat16", "0.35.0", {"OMP_NUM_THREADS": "4"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(encoding):
    text = 'model = "m"\r\n[backends.a]\r\nengine = "vllm"\r\noverrides.system = """你好\r\né"""\r\n'
    assert read(text.encode(encoding)).backends["a"].overrides.system == "你好\né"


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
)


@given(st.sampled_from(list(BackendConfig.model_fields)) | st.text(min_size=1, max_size=8), _VALUES)
def test_any_value_is_either_accepted_or_refused_by_its_key(key, value):
    try:
        config = BackendConfig.parse({"engine": "vllm", key: value}, "vlmdiff.toml")
    except InputError as error:
        assert key in str(error)
    else:
        assert BackendConfig.model_validate(config.model_dump()) == config


def test_every_engine_has_its_keys_listed():
    for spec in ENGINES.values():
        assert {"url"} <= spec.keys.attached | spec.keys.launched <= BackendConfig.model_fields.keys()


async def test_the_example_config_is_valid_and_so_is_each_part_that_it_comments_out(tmp_path):
    example = ROOT / "vlmdiff.example.toml"
    assert list(with_defaults(load_config(example))[0].backends) == ["hf", "hf-brief"]
    whole = re.sub(r"^# (?=\[|[\w.]+ = )", "", example.read_text("utf-8"), flags=re.M)
    (tmp_path / "all.toml").write_text(whole.replace('"examples/', f'"{ROOT}/examples/'), "utf-8")
    pool = build_pool(with_defaults(load_config(tmp_path / "all.toml"))[0])
    launched = {name for name, spec in ENGINES.items() if spec.keys.launched}
    assert {configured.config.engine for configured in pool.backends.values()} == {*launched, "openai"}
    assert pool.get("hf").backend is pool.get("hf-brief").backend


def test_the_manual_lists_every_key_and_step():
    names = [
        key for table in (BackendConfig, Overrides, Limits, DiagnosisConfig) for key in table.model_fields
    ]
    names += [*message_steps.STEPS, *image_steps._PLAIN, *(f"{step}:N" for step in image_steps._WITH_NUMBER)]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []
