"""Commands for one run."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from cli.decoding_flags import with_decoding_flags
from cli.options import AsJson, Assignments, ConfigFile, Model, Samples, Servers, TrustRemoteCode

commands = typer.Typer()

RunId = Annotated[str, typer.Argument(metavar="RUN_ID", help="The ID, or its first four or more characters.")]
Prompts = Annotated[bool, typer.Option("--prompts", help="Also print each prompt and its token IDs.")]
Experiments = Annotated[bool, typer.Option("--experiments", help="Also print each finding's experiments.")]


@commands.command()
@with_decoding_flags
def run(
    image: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An image or a video. Repeat it for several.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT")] = None,
    system: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A system message; may be empty.")
    ] = None,
    request: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A chat request as JSON, curl or Python; - for stdin.")
    ] = None,
    max_tokens: int | None = None,
    backend: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these. Repeatable.")] = None,
    pasted: Annotated[str | None, typer.Option(metavar="TEXT", help="An answer from elsewhere.")] = None,
    diagnose: Annotated[bool, typer.Option(help="Run experiments to prove the cause.")] = True,
    prompts: Prompts = False,
    experiments: Experiments = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    model: Model = None,
    trust_remote_code: TrustRemoteCode = False,
    server: Servers = None,
    assignments: Assignments = None,
    decoding: dict[str, Any] | None = None,
    samples: Samples = None,
) -> None:
    """Compare the backends on one conversation. Exits 0 when every backend answered, else 2."""
    from cli.runs.compare import compare, read_input, write
    from cli.wiring import read_config
    from vlmdiff.inputs.samples import checked_samples

    samples = None if samples is None else checked_samples(samples, "--samples")
    settings, notice = read_config(config, model, trust_remote_code, server, assignments)
    body = read_input(image or [], prompt, system, request, max_tokens, settings.limits, decoding)
    body.samples = samples or body.samples
    if notice:
        print(notice, file=sys.stderr)
    finished = compare(settings, body, backend, pasted, "full" if diagnose else "replay")
    write(finished, as_json, prompts, experiments)
    raise typer.Exit(0 if finished.answered else 2)


@commands.command()
def show(
    run_id: RunId,
    prompts: Prompts = False,
    experiments: Experiments = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Print a stored run."""
    from cli.runs.compare import stored, write

    write(stored(config, run_id)[0], as_json, prompts, experiments)


@commands.command()
def reduce(
    run_id: RunId,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column. Default: the first with a mismatch.")
    ] = None,
    prompts: Prompts = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    model: Model = None,
    trust_remote_code: TrustRemoteCode = False,
    server: Servers = None,
    assignments: Assignments = None,
) -> None:
    """Find the smallest case that shows a run's cause, with generated pictures and neutral text."""
    from cli.runs.compare import write
    from cli.runs.reducing import reduce_run
    from cli.wiring import read_config

    settings, _ = read_config(config, model, trust_remote_code, server, assignments)
    write(reduce_run(settings, run_id, backend), as_json, prompts)


@commands.command()
def report(
    run_id: RunId,
    form: Annotated[Literal["html", "markdown"], typer.Option("--format")] = "html",
    private: Annotated[bool, typer.Option("--private", help="Leave out images, text and token IDs.")] = False,
    script: Annotated[str | None, typer.Option(metavar="COLUMN", help="A script that reproduces it.")] = None,
    config: ConfigFile = None,
    reduced: Annotated[bool, typer.Option("--reduced", help="Report its reduced case instead.")] = False,
) -> None:
    """Write a report on a stored run to standard output."""
    from cli.runs.compare import stored
    from cli.runs.reducing import reduced_case
    from ui.report.documents import html_report, markdown_report
    from ui.report.scripts import reproduction_script
    from vlmdiff.errors import InputError

    if script and private:
        raise InputError(
            "A script holds the images and the text, so it cannot be private. Leave out --private."
        )
    found, blobs = (reduced_case if reduced else stored)(config, run_id)
    if script:
        text = reproduction_script(found, script, blobs)
    else:
        text = html_report(found, blobs, private) if form == "html" else markdown_report(found, private)
    sys.stdout.buffer.write(text.encode())
