"""A LoRA folder as the model, on a real vLLM that vlmdiff launches with it."""

from backends.registry import build_pool
from backends.vllm.backend import VllmBackend
from tests.engines.support import configs
from tests.support import fine_tunes
from tests.support.altered import pool_of
from tests.support.requests import compare
from tests.support.toy import picture, saved
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner

REQUEST = (saved(picture("blue", "circle")), "Describe the image.")


async def test_a_dropped_vision_part_and_the_base_model_are_each_proven(toy, tmp_path, store, monkeypatch):
    adapter = fine_tunes.build(
        tmp_path / "shapes", [*fine_tunes.LANGUAGE, *fine_tunes.VISION, "merger.mlp.0"], strength=0.15
    )
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):  # as a trainer saves them
        (adapter / name).write_bytes((toy / name).read_bytes())
    launched = {"hf": configs.transformers(adapter), "vllm": configs.vllm(adapter, dtype="bfloat16")}
    pool = build_pool(Config(backends=launched))
    await pool.start()
    hf, vllm = (pool.get(name).backend for name in launched)
    try:
        await vllm.ready()
        monkeypatch.setenv("KEY_OF_VLLM", vllm.endpoint.key)
        attached = BackendConfig(
            engine="vllm",
            model=str(adapter),
            served_name=str(toy),
            url=vllm.endpoint.url,
            api_key_env="KEY_OF_VLLM",
        )
        columns = {"hf": hf, "tuned": vllm, "base": VllmBackend("base", attached, pool.vocabularies)}
        run = await compare(Runner(pool_of(columns, pool.vocabularies), store), *REQUEST, depth="full")
        await columns["base"].close()
    finally:
        await pool.close()
    found = {f.backend: (f.status, f.where, f.differences[0].name) for f in run.findings}
    assert found == {
        "tuned": ("proven", "adapter", "no_vision_adapter"),
        "base": ("proven", "adapter", "no_adapter"),
    }, [result.error for result in run.results] + [one.outcome for one in run.experiments]
    fixes = {finding.backend: finding.fix for finding in run.findings}
    assert "--enable-tower-connector-lora" in fixes["tuned"] and "--lora-modules" in fixes["base"]
    assert [result.engine.libraries.get("adapter") for result in run.results] == ["shapes", "shapes", None]
