"""Commands about engines."""

from typing import Annotated

import typer

from cli.options import AsJson, Assignments, ConfigFile, Model, Servers, TrustRemoteCode

commands = typer.Typer()


@commands.command()
def doctor(
    config: ConfigFile = None,
    model: Model = None,
    start: Annotated[bool, typer.Option(help="Start the engines, installing them if need be.")] = True,
    as_json: AsJson = False,
    trust_remote_code: TrustRemoteCode = False,
    server: Servers = None,
    assignments: Assignments = None,
) -> None:
    """Check the config and each backend, and say what each supports. Exit 2 if any has failed."""
    from cli.engines.doctor import examine
    from cli.wiring import read_config

    settings, notice = read_config(config, model, trust_remote_code, server, assignments)
    raise typer.Exit(0 if examine(settings, notice, start, as_json) else 2)


@commands.command()
def worker(
    backend: Annotated[
        str | None, typer.Argument(help="A backend of the config. Default: the first that runs in a worker.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 7861,
    config: ConfigFile = None,
    model: Model = None,
    trust_remote_code: TrustRemoteCode = False,
) -> None:
    """Serve one engine to a vlmdiff on another machine. VLMDIFF_WORKER_TOKEN must hold a token."""
    from cli.engines.worker import serve_worker

    serve_worker(config, model, backend, host, port, trust_remote_code)
