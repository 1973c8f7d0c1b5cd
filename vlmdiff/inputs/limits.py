"""How much one request may hold."""

from pydantic import PositiveFloat, PositiveInt

from vlmdiff.errors import InputError
from vlmdiff.sentences import say
from vlmdiff.values import Value


class Limits(Value):
    image_megabytes: PositiveFloat = 30
    """Of an image or a video."""
    image_megapixels: PositiveFloat = 100
    video_megapixels: PositiveFloat = 1000
    """All its frames together: some processors decode every one."""
    images: PositiveInt = 32
    """Videos count too."""
    messages: PositiveInt = 400
    characters: PositiveInt = 2_000_000
    columns: PositiveInt = 8
    cases: PositiveInt = 100_000
    case_megabytes: PositiveFloat = 200
    """One line or row of a cases file, with any images embedded in it."""
    upload_megabytes: PositiveFloat = 2000
    upload_files: PositiveInt = 200_000
    archive_megabytes: PositiveFloat = 4000
    """What the archives of one batch may unpack to."""
    archive_ratio: PositiveFloat = 200
    runs_in_flight: PositiveInt = 200

    def enforce(self, key: str, found: float, subject: str, unit: str) -> None:
        """Refuse `found` if it is past the limit named `key`."""
        allowed = getattr(self, key)
        if found > allowed:
            raise InputError(
                say(
                    "{subject} has {found} {unit}; the limit is {allowed}. Raise limits.{key} in the config "
                    "to allow more.",
                    subject=subject,
                    found=_number(found),
                    unit=unit,
                    allowed=_number(allowed),
                    key=key,
                )
            )


def _number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".")
