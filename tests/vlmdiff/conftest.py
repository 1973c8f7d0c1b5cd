from tests.vlmdiff.diagnosis.conftest import diagnosed, engine, runner_of, workers

__all__ = ["diagnosed", "engine", "runner_of", "workers"]
