"""Score vlmdiff's diagnosis on faults rebuilt from public bug reports."""

import argparse
import sys
import time
from fnmatch import fnmatch

from benchmarks.bug_reports import effects, printing
from benchmarks.bug_reports.cases import CASES
from benchmarks.bug_reports.product import diagnose, reference_worker
from benchmarks.bug_reports.scoring import score

VIEWS = ["plain", "full"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bug_reports", description=__doc__)
    parser.add_argument("--only", metavar="ID", default="*", help="one case, or a pattern such as 'clean-*'")
    parser.add_argument("--view", choices=VIEWS)
    parser.add_argument("--verbose", action="store_true", help="show findings and experiments for each miss")
    parser.add_argument("--effects", action="store_true", help="only check the cases, without vlmdiff")
    asked = parser.parse_args()
    cases = [case for case in CASES if fnmatch(case.id, asked.only)]
    if not cases:
        parser.error(f"No case matches {asked.only!r}.")
    if asked.effects:
        sys.exit(0 if effects.check(cases) else 1)
    views, scores, began = [asked.view] if asked.view else VIEWS, [], time.monotonic()
    with reference_worker() as reference:
        for case in cases:
            for view in views:
                run = diagnose(case, view, reference)
                scores.append(score(case, view, run))
                print(printing.line(scores[-1], run), flush=True)
                if asked.verbose and scores[-1].misses:
                    print(printing.details(scores[-1], run), flush=True)
    print(f"\n{printing.table(scores, views)}\n\n{len(scores)} runs in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
