"""Finding bounding boxes in an OCR or grounding answer."""

import re
from typing import NamedTuple

MOST = 500
_NUMBER = r"\s*(\d{1,6}(?:\.\d{1,20})?)\s*"
_FORMS = (
    re.compile(rf"[\[(]{_NUMBER},{_NUMBER}[\])]\s*,\s*[\[(]{_NUMBER},{_NUMBER}[\])]"),  # (x1,y1),(x2,y2)
    re.compile(rf"[\[(]{_NUMBER},{_NUMBER},{_NUMBER},{_NUMBER}[\])]"),  # [x1, y1, x2, y2]
    re.compile(rf"<box>{_NUMBER} {_NUMBER} {_NUMBER} {_NUMBER}</box>"),  # MiniCPM-V
    re.compile(r"<loc_(\d{1,4})>" * 4),  # Florence-2, SmolDocling
)
_Y_FIRST = re.compile(r"<loc(\d{4})>" * 4)  # PaliGemma


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float


def find_boxes(text: str) -> list[Box]:
    """The coordinates are left as they are, because models do not state their units."""
    found = [Box(*map(float, match)) for form in _FORMS for match in form.findall(text)]
    found += [Box(float(b), float(a), float(d), float(c)) for a, b, c, d in _Y_FIRST.findall(text)]
    return [box for box in found if box.right > box.left and box.bottom > box.top][:MOST]
