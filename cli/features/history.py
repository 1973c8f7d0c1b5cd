"""Wiring for the History page."""

from functools import partial

from cli.feature import Core, Feature
from storage.search.history import SqlHistory
from storage.transfer.exporting import export
from ui.history.page import history_page


def feature(core: Core) -> Feature:
    database = core.store.database
    return Feature(pages=(history_page(SqlHistory(database), partial(export, database)),))
