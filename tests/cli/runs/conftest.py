from tests.ui.compare.conftest import app

__all__ = ["app"]
