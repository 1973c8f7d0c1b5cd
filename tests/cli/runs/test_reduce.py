import json

from tests.support.toy import picture, saved


def test_reduce_prints_the_smaller_run_and_the_report_can_carry_it(app):
    (app.folder / "ingrid.png").write_bytes(saved(picture("red")))
    asked = ("--image", "ingrid.png", "--prompt", "Describe Ingrid.", "--max-tokens", 12)
    run_id = json.loads(app.command("run", *asked, "--no-diagnose", "--json").stdout)["id"]
    early = app.command("report", run_id, "--reduced")
    assert (early.returncode, f"vlmdiff reduce {run_id}" in early.stderr) == (2, True)
    clean = app.command("reduce", run_id, "--backend", "twin")
    assert (clean.returncode, clean.stdout, "twin has no mismatch" in clean.stderr) == (2, "", True)

    case = json.loads(app.command("reduce", run_id[:6], "--json").stdout)
    assert (case["origin"]["parent_id"], case["reduced"]["left"]) == (run_id, [])
    assert [result["backend"] for result in case["results"]] == ["hf", "bgr"]
    report = app.command("report", run_id, "--reduced", "--format", "markdown").stdout
    assert f"Run {case['id']}" in report
    assert "ingrid" not in report.lower()
