"""A LoRA folder as the model, on a real LMDeploy that vlmdiff launches with it."""

from backends.registry import build_pool
from tests.engines.support import configs
from tests.support import fine_tunes
from tests.support.requests import compare
from tests.support.toy import picture, saved
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner


async def test_it_answers_with_the_adapter(tmp_path, store):
    adapter = fine_tunes.build(tmp_path / "shapes")
    pool = build_pool(Config(backends={"hf": configs.transformers(adapter), "lm": configs.lmdeploy(adapter)}))
    await pool.start()
    try:
        run = await compare(
            Runner(pool, store), saved(picture("blue", "circle")), "Describe the image.", depth="full"
        )
    finally:
        await pool.close()
    assert [result.error for result in run.results] == [None, None]
    assert (run.verdict, run.findings) == ("identical", ())
    assert [result.engine.libraries.get("adapter") for result in run.results] == ["shapes", "shapes"]
