"""Wiring for the Backends page, and for lending the server's engines."""

from backends.launch.control import Lender, restart
from cli.feature import Core, Feature
from ui.backends.page import backends_page


def feature(core: Core) -> Feature:
    pool = core.runner.pool
    return Feature((backends_page(pool, core.notice, restart),), Lender(pool).running)
