import pytest

from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.quantisation import declared_bits
from vlmdiff.errors import InputError


@pytest.mark.parametrize("key", ["quantised", "quantized"])
@pytest.mark.parametrize(
    ("declared", "bits"),
    [
        *((True, 4), (False, None), (8, 8), ("Q4_K_M", 4), ("IQ3_XS", 3), ("q8_0", 8), ("awq", 4)),
        *(("GPTQ-Int8", 8), ("W4A16", 4), ("nf4", 4), ("4-bit", 4), ("fp8", 5)),
        *(("W8A8-FP8", 5), ("FP8-W8A8", 5), ("float8", 5), ("float8_e4m3fn", 5), ("e5m2", 5), ("W8A8", 8)),
        *(("FP8-W4A8", 4), ("W4A8-FP8", 4), ("fp16-int8", 8), ("mxfp8", 5), ("nvfp4", 4)),
    ],
)
def test_a_declaration_gives_its_width(key, declared, bits):
    config = BackendConfig.parse({"engine": "openai", key: declared}, "Config")
    assert declared_bits(config.model_dump()) == bits


@pytest.mark.parametrize("declared", [0, 16, 4.5, "", "fp16", "float16", "bfloat16", "very", [4]])
def test_any_other_is_refused_with_what_is_allowed(declared):
    with pytest.raises(InputError, match=r"quantised.*bits from 2 to 8"):
        BackendConfig.parse({"engine": "openai", "quantised": declared}, "Config")
