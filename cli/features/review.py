"""Wiring for the Review page."""

from cli.feature import Core, Feature
from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from ui.review.page import review_page


def feature(core: Core) -> Feature:
    database = core.store.database
    return Feature(pages=(review_page(SqlQueues(database), SqlDesk(database), core.store),))
