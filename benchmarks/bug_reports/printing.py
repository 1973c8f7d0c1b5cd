"""A line for each case, the details of a miss, and the table."""

from benchmarks.bug_reports.scoring import Score
from vlmdiff.schema.run import Run


def line(score: Score, run: Run) -> str:
    found = ", ".join(
        f"{f.cause} ({f.status}{', harmless' * f.harmless}{', on hf' * (f.backend == 'hf')})"
        for f in run.findings
    )
    truth = " + ".join(score.case.causes) or f"clean, {'other' if score.differed else 'same'} text"
    mark = "MISS: " + ", ".join(score.misses) if score.misses else "ok"
    return f"{score.case.id:26} {score.view:5} {score.verdict:12} [{truth}] found: {found or '-'}; {mark}"


def details(score: Score, run: Run) -> str:
    lines = [f"{score.case.report}: {score.case.engine.__doc__}"] if score.case.causes else []
    lines += [f"{result.backend}: {result.error or repr(result.text)}" for result in run.results]
    lines.append(f"reason: {run.results[1].verdict_reason}")
    lines += [f"finding: {f.cause} ({f.status}): {f.summary}" for f in run.findings]
    lines += [f"experiment: {each.model_dump_json(exclude_defaults=True)}" for each in run.experiments]
    lines.append(f"diagnosis: {run.diagnosis.model_dump_json(exclude_defaults=True)}")
    return "\n".join(f"    {text}" for text in lines)


def _figures(scores: list[Score]) -> dict[str, list[bool]]:
    faults, clean = [s for s in scores if s.case.causes], [s for s in scores if not s.case.causes]
    return {
        "faults flagged": [s.verdict == "mismatch" for s in faults],
        "faults named": [s.named for s in faults],
        "faults proven (outside `model`)": [s.proven for s in faults if s.provable],
        "faults proven (in `model`)": [s.proven for s in faults if not s.provable],
        "faults with an invented cause": [s.invented for s in faults],
        "false proofs (all cases)": [s.false_proof for s in scores],
        "clean called `mismatch`": [s.verdict == "mismatch" for s in clean],
        "clean called `inconclusive`": [s.verdict == "inconclusive" for s in clean],
        "clean with an invented cause": [s.invented for s in clean],
        "clean that differed in text": [s.differed for s in clean],
        "greedy clean that differed in text": [
            s.differed for s in clean if not s.case.request["temperature"]
        ],
        "runs with an error": [s.verdict == "error" for s in scores],
    }


def table(scores: list[Score], views: list[str]) -> str:
    columns = [_figures([s for s in scores if s.view == view]) for view in views] + [_figures(scores)]
    rows = [["model-labelled", *views, "total"], ["---"] * (len(views) + 2)]
    rows += [[name, *(f"{sum(c[name])}/{len(c[name])}" for c in columns)] for name in columns[0]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
