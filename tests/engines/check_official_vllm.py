"""Against the official vLLM that users get, as far as it runs without a GPU. Not part of CI:

.venv/bin/pytest tests/engines/check_official_vllm.py
"""

import base64
import io
import json
import os
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from backends.launch.process import NO_TELEMETRY
from backends.vllm import command as vllm_launch
from backends.vllm.backend import VllmBackend
from backends.vllm.render import read_settings
from backends.vocabulary import ModelFiles
from backends.workers.pixels import decode_pixels
from tests.engines.support import servers
from tests.engines.support.environments import KEEP_BYTECODE
from tests.support.paths import SMOLVLM
from tests.support.requests import ask
from tests.support.toy import picture, saved
from vlmdiff.config.backend import BackendConfig
from vlmdiff.schema.job import Job

WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu", **KEEP_BYTECODE}
# vLLM's own `main`, up to the moment when it would serve.
PARSE = """
import json, sys
from vllm.entrypoints.cli.main import main
from vllm.entrypoints.cli.serve import ServeSubcommand
ServeSubcommand.cmd = staticmethod(lambda args: print("PARSED", json.dumps(vars(args), default=str)))
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["vllm", *arguments]
    main()
"""
EVERYTHING = BackendConfig(
    engine="vllm",
    model="org/model",
    revision="v2",
    dtype="bfloat16",
    gpus=(0, 1),
    memory_share=0.3,
    attention="FLASH_ATTN",
    trust_remote_code=True,
    processor={"max_pixels": 200704},
    options={
        "quantization": "awq",
        "lora_modules": ["invoices=/adapters/invoices"],
        "max_model_len": -1,
        "limit_mm_per_prompt": {"video": 0},
        "enable-prefix-caching": False,
    },
)


@pytest.fixture(scope="module")
def python():
    return servers.official_python("vllm")


@pytest.fixture(scope="module")
async def parsed(python):
    installed = await vllm_launch.inspect(python)
    assert installed.libraries, "the installation could not be inspected"
    process = SimpleNamespace(host="127.0.0.1", port=8123, key="key")
    plain = BackendConfig(engine="vllm", model="org/model", served_name="prod")
    commands = [
        vllm_launch.launch(config, [python], installed, process).command for config in (plain, EVERYTHING)
    ]
    assert all(command[1:3] == ["-m", "vllm.entrypoints.cli.main"] for command in commands)
    done = subprocess.run(
        [python, "-c", PARSE, json.dumps([command[3:] for command in commands])],
        env=os.environ | NO_TELEMETRY | WITHOUT_GPU,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [json.loads(line) for line in re.findall(r"^PARSED (.*)", done.stdout, re.M)]


def test_its_parser_reads_the_launch_command_as_meant(parsed):
    always = dict.fromkeys(vllm_launch.EVIDENCE_FLAGS, True)
    always |= {"model_tag": "org/model", "host": "127.0.0.1", "port": 8123, "generation_config": "vllm"}
    plain = {"served_model_name": ["prod"], "trust_remote_code": False, "logprobs_mode": "raw_logprobs"}
    everything = {
        "revision": "v2",
        "dtype": "bfloat16",
        "tensor_parallel_size": 2,
        "gpu_memory_utilization": 0.3,
        "attention_backend": "FLASH_ATTN",
        "trust_remote_code": True,
        "mm_processor_kwargs": {"max_pixels": 200704},
        "quantization": "awq",
        "enable_lora": True,
        "max_model_len": -1,
        "limit_mm_per_prompt": {"video": 0},
        "enable_prefix_caching": False,
    }
    for found, expected in zip(parsed, (always | plain, always | everything), strict=True):
        assert {name: found[name] for name in expected} == expected
    assert "/adapters/invoices" in parsed[1]["lora_modules"][0]


def test_every_flag_that_a_fix_or_a_note_names_exists(parsed):
    advice = VllmBackend.capabilities.model_dump_json() + str(VllmBackend.withheld)
    flags = {flag.replace("-", "_") for flag in re.findall(r"--(?:no-)?([a-z-]+)", advice)}
    assert len(flags) > 15
    assert flags <= parsed[0].keys()


@pytest.mark.parametrize("real", [False, True], ids=["toy", "SmolVLM"])
async def test_its_render_server_gives_the_processors_own_prompt_and_pixels(python, toy, real):
    from transformers import AutoProcessor

    model, options = (SMOLVLM, {"do_image_splitting": False}) if real else (str(toy), {})
    data = saved(picture("cyan", "triangle", "top right", side=150))
    processor = AutoProcessor.from_pretrained(model)
    messages = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Where is it?"}]}]
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True)
    expected = processor(text=[prompt], images=[Image.open(io.BytesIO(data))], return_tensors="np", **options)

    command = [python, "-m", "vllm.entrypoints.cli.main", "launch", "render", model, "--dtype", "float32"]
    command += ["--trust-request-mm-kwargs", "--host", "127.0.0.1", "--port"]
    with servers.serving(command, BackendConfig(engine="vllm", model=model, env=WITHOUT_GPU)) as config:
        backend = VllmBackend("official", config.replace(processor=options), ModelFiles())
        await backend.ready()
        request, blobs = ask(data, "Where is it?", temperature=0.5, top_k=7, max_tokens=9, stop=("x",))
        job = Job(request.conversation, request.decoding, blobs)
        evidence = await backend.prepare(job)
        settings = read_settings(await backend.render(await backend.exchange(job)))
        await backend.close()

    assert backend.status().info.version == "0.35.0"
    assert settings == request.decoding.model_dump(mode="json")
    assert list(evidence.fields["prompt_token_ids"]) == expected["input_ids"][0].tolist()
    pixels = evidence.fields["pixels"]
    tiles = [{"png": base64.b64encode(evidence.blobs[tile.sha256])} for tile in pixels.tiles]
    values, _ = decode_pixels(pixels.model_dump() | {"tiles": tiles}, processor.image_processor.to_dict())
    assert np.abs(values - expected["pixel_values"].reshape(values.shape)).max() < 1e-5
