"""A spreadsheet cell as the sheet shows it, so that an expected 50% does not become 0.5.

openpyxl does not apply number formats, and ssf, which does, fails to start with today's Babel.
"""

import datetime
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

_NUMBER = re.compile(r"([^#0?]*)(#,##)?(0{1,30})(?:\.(0{1,10}))?([^#0?]*)")
_ESCAPED = re.compile(r"_x(00[01][0-9A-F])_")
_DATE_PARTS = re.compile(r"yyyy|yy|m{1,4}|d{1,4}")
_STRFTIME = {"yyyy": "%Y", "yy": "%y", "mm": "%m", "mmm": "%b", "mmmm": "%B"}
_STRFTIME |= {"dd": "%d", "ddd": "%a", "dddd": "%A"}
_BY_LOCALE = "mm-dd-yy"
"""Excel's short date, which it displays in each user's own locale."""


def displayed_text(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case bool():
            return str(cell.value).upper()
        case int() | float():
            return _number(cell.value, cell.number_format or "")
        case datetime.datetime() if cell.value.time() == datetime.time():
            return _date(cell.value.date(), cell.number_format or "")
    text = _ESCAPED.sub(lambda code: chr(int(code[1], 16)), str(cell.value))
    return text.replace("\r\n", "\n")


def _literal(style: str) -> str:
    """Keeps a currency sign, and drops colours, locales, padding and quoting."""
    style = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", style)
    return re.sub(r'\[[^\]]*\]|[_*].|["\\]', "", style)


def _number(value: float, style: str) -> str:
    sections = style.split(";")
    own_sign = value < 0 and len(sections) > 1
    parts = _NUMBER.fullmatch(_literal(sections[own_sign]))
    if not parts or abs(value) >= 1e15 or parts[5].startswith(","):
        return f"{value:.15g}"
    before, grouped, whole, decimals, after = parts.groups("")
    exact = Decimal(str(abs(value))) * (100 if "%" in after else 1)
    rounded = exact.quantize(Decimal(10) ** -len(decimals), ROUND_HALF_UP)
    width = len(whole) + len(decimals) + bool(decimals)
    sign = "-" if value < 0 and not (own_sign and set(before) & set("(-")) else ""
    return f"{sign}{before}{rounded:0{width}{',' if grouped else ''}f}{after}".strip()


def _date(day: datetime.date, style: str) -> str:
    pattern = _literal(style.split(";")[0]).lower()
    if style == _BY_LOCALE or re.search("[a-z]", _DATE_PARTS.sub("", pattern)) or not pattern:
        return str(day)
    bare = {"m": day.month, "d": day.day}
    return _DATE_PARTS.sub(lambda part: str(bare.get(part[0]) or day.strftime(_STRFTIME[part[0]])), pattern)
