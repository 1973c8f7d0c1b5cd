import pytest

from tests.support.compare_page import ComparePage
from tests.support.server import App

CONFIG = """
model = '{toy}'
limits = {{ image_megabytes = 1 }}

[backends.hf]
engine = "transformers"

[backends.twin]
engine = "transformers"

[backends.bgr]
engine = "transformers"
overrides.images = ["bgr"]
"""


@pytest.fixture(scope="session")
def app(toy, tmp_path_factory):
    with App(tmp_path_factory.mktemp("compare"), CONFIG.format(toy=toy)) as started:
        yield started


@pytest.fixture
async def compare(page, app):
    return await ComparePage(page).open(app.url)
