"""Every case."""

from benchmarks.bug_reports import clean
from benchmarks.bug_reports.faults import caches, images, models, outputs, prompts

CASES = [case for group in (prompts, images, models, caches, outputs, clean) for case in group.CASES]
