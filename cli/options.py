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
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON, and nothing else, to standard output.")]
