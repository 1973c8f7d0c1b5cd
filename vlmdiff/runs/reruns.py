"""The request of a stored run, with a finding's fix applied."""

from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides


def with_fix(run: Run, index: int) -> Request:
    finding = run.findings[index] if 0 <= index < len(run.findings) else None
    if finding is None or finding.repair is None:
        raise InputError(
            "That finding has no fix that a request can apply. Change the engine as its text says."
        )
    request, repair = run.request, finding.repair
    engines = {column.name for column in request.columns if column.backend}
    if repair == Overrides(decoding=repair.decoding) and engines <= set(finding.repair_columns):
        return request.replace(
            decoding=Decoding.model_validate(request.decoding.model_dump() | repair.decoding)
        )
    columns = (
        column.replace(fixes=(*column.fixes, repair)) if column.name in finding.repair_columns else column
        for column in request.columns
    )
    return request.replace(columns=tuple(columns))
