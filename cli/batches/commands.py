"""Commands for batches."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cli.batches.scores import ColumnMap, ExtractWith, NumberTolerance
from cli.batches.tolerance_flags import MaxAccuracyDrop, MaxChanged, MaxKl, MinTopAgreement, tolerances
from cli.decoding_flags import with_decoding_flags
from cli.garbage import collected_seldom
from cli.options import AsJson, Assignments, ConfigFile, Model, Servers, TrustRemoteCode
from vlmdiff.errors import InputError

if TYPE_CHECKING:
    from vlmdiff.batches.cases import ReadingOptions, Source
    from vlmdiff.inputs.limits import Limits

commands = typer.Typer()

Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML there.")]
Against = Annotated[str | None, typer.Option(metavar="BATCH_ID", help="Compare with this earlier batch.")]
Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write a summary in Markdown there.")
]
Accept = Annotated[Path | None, typer.Option(metavar="FILE", help="Let the differences in this file pass.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]
Cases = Annotated[
    Path | None,
    typer.Argument(help="A JSONL, JSON, CSV, XLSX or Parquet file, a zip, or a folder of images."),
]
Builtin = Annotated[bool, typer.Option("--builtin", help="Run the generated probe set.")]
Fallback = Annotated[str | None, typer.Option(metavar="TEXT", help="For cases that have none.")]
Images = Annotated[
    Path | None, typer.Option(metavar="FOLDER", help="Where image paths start. Default: beside CASES.")
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of CASES. Default: detected.")]


@commands.command()
@with_decoding_flags
@collected_seldom(megabytes=250, objects=5_000_000)
def check(
    cases: Cases = None,
    builtin: Builtin = False,
    golden: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Run this golden file's cases, with it as the reference."),
    ] = None,
    accept: Accept = None,
    prompt: Fallback = None,
    system: Fallback = None,
    images: Images = None,
    encoding: Encoding = None,
    column_map: ColumnMap = None,
    number_tolerance: NumberTolerance = None,
    extract_with: ExtractWith = None,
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
    markdown: Markdown = None,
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
    from cli.batches import golden as against_golden
    from cli.batches import output
    from cli.wiring import read_config
    from vlmdiff.batches.accepting.file import read_accepted
    from vlmdiff.batches.batch import Plan
    from vlmdiff.batches.cases import ReadingOptions
    from vlmdiff.batches.golden.reading import opened
    from vlmdiff.batches.rescoring import Scoring

    if [cases is not None, builtin, bool(resume or golden)].count(True) != 1:
        raise InputError(
            "Give one of: a cases file or folder, --builtin, --golden FILE, or --resume BATCH_ID."
        )
    if (retry_errors and resume is None) or (dry_run and resume is not None):
        raise InputError("--retry-errors goes only with --resume, and --dry-run only without it.")
    limits = tolerances(min_top_agreement, max_kl, max_changed, max_accuracy_drop)
    texts = {"prompt": prompt, "system": system, "encoding": encoding}
    if golden and (
        decoding or images or column_map or model or any(text is not None for text in texts.values())
    ):
        raise InputError(
            "A golden file has its own model, cases and decoding. Give those flags to `vlmdiff record`."
        )
    if not replay and (golden or accept):
        raise InputError("--golden and --accept need the replay. Leave out --no-replay.")
    if not dry_run:
        output.empty_reports((junit, markdown), (cases, golden, accept, config))
    if golden:
        settings, notice = against_golden.read_config(
            config, server or (), backend or (), assignments or (), dry_run
        )
        backend = None
    else:
        settings, notice = read_config(config, model, trust_remote_code, server, assignments)
    options = ReadingOptions.parse(texts | {"decoding": decoding or {}, "map": column_map or ()}, "Options")
    if not replay and (limits.min_top_agreement, limits.max_kl) != (None, None):
        raise InputError("--min-top-agreement and --max-kl need the replay. Leave out --no-replay.")
    if limits.limits and not (resume or golden) and len(set(backend or settings.backends)) < 2:
        raise InputError("A tolerance needs a reference and another backend to compare with it.")
    scoring = Scoring.of(number_tolerance, extract_with)
    if extract_with and extract_with not in settings.backends:
        raise InputError(f"--extract-with names no backend. There are: {', '.join(settings.backends)}.")
    accepted = read_accepted(accept, settings.limits) if accept else None
    with opened(golden, settings.limits) if golden else nullcontext() as file:
        task: checking.Start | checking.Resume
        if resume is not None:
            task = checking.Resume(resume, retry_errors)
            notice += " A resumed batch keeps its decoding, so those flags are not used." * bool(decoding)
        else:
            source = file.source() if file else _source(cases, options, settings.limits, images)
            if dry_run:
                raise typer.Exit(output.write_cases(source))
            stream = stream or builtin or bool(file and file.manifest.streamed)
            depth = {"depth": "replay" if replay else "static", "representatives": representatives}
            plan = Plan.parse(depth | {"backends": backend or (), "stream": stream}, "Options")
            task = checking.Start(source, plan, pick_up=not (fresh or builtin))
        if notice:
            print(notice.strip(), file=sys.stderr)
        written = output.OutputOptions(as_json, junit, against, limits, markdown, accepted)
        raise typer.Exit(checking.check(settings, task, written, file, scoring))


def _source(cases: Path | None, options: "ReadingOptions", limits: "Limits", images: Path | None) -> "Source":
    from vlmdiff.batches.probes import probes
    from vlmdiff.batches.reading.sources import from_path

    return from_path(cases, options, limits, images) if cases else probes(options, limits)


@commands.command()
@with_decoding_flags
def record(
    output: Output,
    cases: Cases = None,
    builtin: Builtin = False,
    prompt: Fallback = None,
    system: Fallback = None,
    images: Images = None,
    encoding: Encoding = None,
    column_map: ColumnMap = None,
    controls: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="How many cases get controls with changed pictures."),
    ] = 2,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Record this backend of the config.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    model: Model = None,
    trust_remote_code: TrustRemoteCode = False,
    assignments: Assignments = None,
    decoding: dict[str, Any] | None = None,
) -> None:
    """Run cases once on the reference, and write a golden file for `check --golden`."""
    from cli.batches import record as recording
    from vlmdiff.batches.cases import ReadingOptions

    if (cases is not None) == builtin:
        raise InputError("Give one of: a cases file or folder, or --builtin.")
    if cases and cases.resolve() == output.resolve():
        raise InputError(f"-o names the cases file, {output.name}. Give the golden file another name.")
    texts = {"prompt": prompt, "system": system, "encoding": encoding}
    options = ReadingOptions.parse(texts | {"decoding": decoding or {}, "map": column_map or ()}, "Options")
    settings, notice = recording.read_config(config, model, trust_remote_code, backend, assignments or ())
    if notice:
        print(notice, file=sys.stderr)
    read = partial(_source, cases, options, settings.limits, images)
    raise typer.Exit(recording.record(settings, read, output, controls, as_json))


@commands.command()
def accept(
    batch_id: Annotated[str, typer.Argument(metavar="BATCH_ID", help="Or its first characters.")],
    output: Output,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Write the differences that a batch found to a file, for `check --accept`."""
    from cli.batches import accept as accepting
    from cli.wiring import open_store
    from vlmdiff.config.file import load_config

    settings = load_config(config)
    with open_store(settings) as store:
        store.heartbeat()  # finds out which processes have died
        accepting.accept(store, batch_id, output, settings.limits, as_json)


@commands.command()
def batch(
    batch_id: Annotated[
        str | None, typer.Argument(metavar="[BATCH_ID]", help="Or its first characters.")
    ] = None,
    accept: Accept = None,
    against: Against = None,
    junit: Junit = None,
    markdown: Markdown = None,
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
    from vlmdiff.batches.accepting.file import read_accepted
    from vlmdiff.config.file import load_config

    if batch_id is None and (against or junit or markdown or accept):
        raise InputError("--against and --junit need a BATCH_ID, and so do --markdown and --accept.")
    limits = tolerances(min_top_agreement, max_kl, max_changed, max_accuracy_drop)
    if batch_id is None and limits.limits:
        raise InputError("A tolerance needs a BATCH_ID.")
    output.empty_reports((junit, markdown), (accept, config))
    settings = load_config(config)
    accepted = read_accepted(accept, settings.limits) if accept else None
    with open_store(settings) as store:
        store.heartbeat()  # finds out which processes have died
        if batch_id is None:
            output.write_list(store, as_json)
        else:
            written = output.OutputOptions(as_json, junit, against, limits, markdown, accepted)
            output.write_batch(store, batch_id, written)
