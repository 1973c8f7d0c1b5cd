"""The entry point of `vlmdiff` and `python -m vlmdiff`."""

import sys
from collections.abc import Sequence

from vlmdiff.errors import VlmdiffError
from vlmdiff.packages import import_own_packages


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        import_own_packages()
    except VlmdiffError as error:
        print(f"vlmdiff: {error}", file=sys.stderr)
        sys.exit(2)
    from cli.main import main as run_command

    run_command(arguments)


if __name__ == "__main__":
    main()
