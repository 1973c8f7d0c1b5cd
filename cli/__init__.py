"""The commands, and the wiring of config, backends, store and page."""

from vlmdiff.packages import import_own_packages

import_own_packages()
