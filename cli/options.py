"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. Default: vlmdiff.toml, if there is one."),
]
Model = Annotated[str | None, typer.Option(metavar="NAME", help="A hub name or folder, in place of `model`.")]
TrustRemoteCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Let the engines run the code that comes with the model.")
]
Servers = Annotated[
    list[str] | None,
    typer.Option(
        "--server",
        metavar="[NAME=]URL",
        help="A running server, to compare with --model in transformers. Repeatable.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="A config key, such as backends.prod.dtype=float16. Repeatable."
    ),
]
Samples = Annotated[
    int | None,
    typer.Option(metavar="N", help="Ask each engine N times, up to 100, and test how its answers vary."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON, and nothing else, to standard output.")]
