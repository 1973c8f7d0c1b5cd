"""Where tests keep what is slow to make: the engines' environments."""

import os
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("VLMDIFF_TEST_CACHE") or platformdirs.user_cache_dir("vlmdiff-tests"))
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
