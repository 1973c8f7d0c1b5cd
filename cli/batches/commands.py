"""Commands for batches."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from cli.batches.garbage import collected_by_size
from cli.batches.tolerance_flags import MaxAccuracyDrop, MaxChanged, MaxKl, MinTopAgreement, tolerances
from cli.decoding_flags import with_decoding_flags
from cli.options import AsJson, Assignments, ConfigFile, Model, Servers, TrustRemoteCode
from vlmdiff.errors import InputError

commands = typer.Typer()

Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML there.")]
Against = Annotated[str | None, typer.Option(metavar="BATCH_ID", help="Compare with this earlier batch.")]


@commands.command()
@with_decoding_flags
@collected_by_size()
def check(
    cases: Annotated[
        Path | None,
        typer.Argument(help="A JSONL, JSON, CSV, XLSX or Parquet file, a zip, or a folder of images."),
    ] = None,
    builtin: Annotated[bool, typer.Option("--builtin", help="Run the generated probe set.")] = False,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="For cases that have none.")] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="For cases that have none.")] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where image paths start. Default: beside CASES.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of CASES. Default: detected.")] = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    backend: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these. Repeatable.")] = None,
    representatives: Annotated[
        int, typer.Option(metavar="N", help="How many of each group of like cases get experiments.")
    ] = 2,
    replay: Annotated[bool, typer.Option(help="Have the reference score every answer.")] = True,
    resume: Annotated[str | None, typer.Option(metavar="BATCH_ID", help="Go on with this batch.")] = None,
    retry_errors: Annotated[bool, typer.Option("--retry-errors", help="With --resume.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not pick up an interrupted batch.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the cases as read; run none.")] = False,
    against: Against = None,
    junit: Junit = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    model: Model = None,
    trust_remote_code: TrustRemoteCode = False,
    server: Servers = None,
    assignments: Assignments = None,
    decoding: dict[str, Any] | None = None,
    min_top_agreement: MinTopAgreement = None,
    max_kl: MaxKl = None,
    max_changed: MaxChanged = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
    stream: Annotated[
        bool,
        typer.Option("--stream", help="Ask servers for streams, to check those or time the first token."),
    ] = False,
) -> None:
    """Run a batch as a gate. Exits 0 for identical or noise, 1 mismatch, 2 error, 3 inconclusive."""
    from cli.batches import check as checking
    from cli.batches import output
    from cli.wiring import read_config
    from vlmdiff.batches.batch import Plan
    from vlmdiff.batches.cases import ReadingOptions
    from vlmdiff.batches.probes import probes
    from vlmdiff.batches.reading.sources import from_path

    if [cases is not None, builtin, resume is not None].count(True) != 1:
        raise InputError("Give one of: a cases file or folder, --builtin, or --resume BATCH_ID.")
    if (retry_errors and resume is None) or (dry_run and resume is not None):
        raise InputError("--retry-errors goes only with --resume, and --dry-run only without it.")
    limits = tolerances(min_top_agreement, max_kl, max_changed, max_accuracy_drop)
    settings, notice = read_config(config, model, trust_remote_code, server, assignments)
    texts = {"prompt": prompt, "system": system, "encoding": encoding}
    options = ReadingOptions.parse(texts | {"decoding": decoding or {}}, "Options")
    depth = {"depth": "replay" if replay else "static", "representatives": representatives}
    plan = Plan.parse(depth | {"backends": backend or (), "stream": stream or builtin}, "Options")
    if not replay and (limits.min_top_agreement, limits.max_kl) != (None, None):
        raise InputError("--min-top-agreement and --max-kl need the replay. Leave out --no-replay.")
    if limits.limits and resume is None and len(set(backend or settings.backends)) < 2:
        raise InputError("A tolerance needs a reference and another backend to compare with it.")
    task: checking.Start | checking.Resume
    if resume is not None:
        task = checking.Resume(resume, retry_errors)
        notice += " A resumed batch keeps its decoding, so those flags are not used." * bool(decoding)
    else:
        source = (
            from_path(cases, options, settings.limits, images) if cases else probes(options, settings.limits)
        )
        if dry_run:
            raise typer.Exit(output.write_cases(source))
        task = checking.Start(source, plan, pick_up=not (fresh or builtin))
    if notice:
        print(notice.strip(), file=sys.stderr)
    raise typer.Exit(checking.check(settings, task, output.OutputOptions(as_json, junit, against, limits)))


@commands.command()
def batch(
    batch_id: Annotated[
        str | None, typer.Argument(metavar="[BATCH_ID]", help="Or its first characters.")
    ] = None,
    against: Against = None,
    junit: Junit = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    min_top_agreement: MinTopAgreement = None,
    max_kl: MaxKl = None,
    max_changed: MaxChanged = None,
    max_accuracy_drop: MaxAccuracyDrop = None,
) -> None:
    """Print a stored batch's summary, or list the latest batches."""
    from cli.batches import output
    from cli.wiring import open_store
    from vlmdiff.config.file import load_config

    if batch_id is None and (against or junit):
        raise InputError("--against and --junit need a BATCH_ID.")
    limits = tolerances(min_top_agreement, max_kl, max_changed, max_accuracy_drop)
    if batch_id is None and limits.limits:
        raise InputError("A tolerance needs a BATCH_ID.")
    with open_store(load_config(config)) as store:
        store.heartbeat()  # finds out which processes have died
        if batch_id is None:
            output.write_list(store, as_json)
        else:
            output.write_batch(store, batch_id, output.OutputOptions(as_json, junit, against, limits))
