"""The `vlmdiff` command."""

import sys
from collections.abc import Sequence

import typer

from cli.batches import commands as batch_commands
from cli.engines import commands as engine_commands
from cli.runs import commands as run_commands
from cli.server import commands as team_commands
from cli.transfer import commands as log_commands
from vlmdiff.errors import VlmdiffError

ERROR = 2

app = typer.Typer(
    help="Send one conversation with images to several engines, and find out why their answers differ.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (team_commands, run_commands, batch_commands, log_commands, engine_commands):
    app.add_typer(module.commands)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, prog_name="vlmdiff")
    except VlmdiffError as error:
        print(f"vlmdiff: {error}", file=sys.stderr)
        sys.exit(ERROR)
