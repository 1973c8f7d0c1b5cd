import pytest

from backends.registry import build_pool
from tests.support.altered import Altered, pool_of
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import Config
from vlmdiff.runs.runner import Runner


@pytest.fixture(scope="session")
async def workers(toy):
    """Real transformers on the toy, in two dtypes."""
    backends = {dtype: BackendConfig(engine="transformers", dtype=dtype) for dtype in ("float32", "bfloat16")}
    pool = build_pool(Config(model=str(toy), backends=backends))
    await pool.start()
    yield pool
    await pool.close()


@pytest.fixture
def engine(workers):
    """`engine(*faults, view=...)` is transformers with those faults."""
    return lambda *faults, dtype="float32", **options: Altered(
        workers.backends[dtype].backend, *faults, **options
    )


@pytest.fixture
def runner_of(workers, store):
    def make(reference=True, settings=None, **engines):
        first = {"hf": workers.backends["float32"].backend} if reference else {}
        return Runner(pool_of(first | engines, workers.vocabularies, **settings or {}), store)

    return make


@pytest.fixture
def diagnosed(runner_of):
    """`await diagnosed(ask(...), prod=engine(...))` is the finished run, with `hf` as its reference."""

    async def run(scene, depth="full", **options):
        runner = runner_of(**options)
        finished = await runner.finished((await runner.start(*scene, depth=depth)).id)
        assert finished.answered
        assert "failed" not in finished.diagnosis.note
        return finished

    return run


@pytest.fixture
async def vocabulary(workers, toy):
    return await workers.vocabularies.get(str(toy))
