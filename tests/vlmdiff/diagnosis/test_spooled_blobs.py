import random
import tracemalloc

from vlmdiff.diagnosis.experiments.spooled_blobs import SpooledBlobs


def test_many_tiles_take_no_memory_and_each_comes_back():
    blobs = SpooledBlobs({"upload": b"kept"})
    tracemalloc.start()
    for seed in range(20):
        blobs.add({str(seed): random.Random(seed).randbytes(2_000_000), "upload": b"kept"})
    together = blobs.beneath({"own": b"first"})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000
    assert all(together[str(seed)] == random.Random(seed).randbytes(2_000_000) for seed in (7, 0, 19))
    assert (together["upload"], together["own"], len(together)) == (b"kept", b"first", 22)
