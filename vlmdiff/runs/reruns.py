"""The request of a stored run, as it ran, or with a finding's fix applied or removed."""

from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.openai_format import write_body
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides


def body_of(run: Run, name: str, blobs: Blobs) -> dict[str, Any]:
    """As a chat-completions body, with the column's own history and its fixes. It blocks."""
    request = run.request
    if not any(column.name == name for column in request.columns):
        raise InputError(say("The run has no such column."))
    job = Job(request.conversation.for_column(name), request.decoding, blobs)
    job = job.with_overrides(*request.column(name).fixes)
    model = run.result(name).config.get("model") or run.result(run.reference).config.get("model")
    decoding = job.decoding.replace(mm_processor_kwargs=job.processor_options)
    fixed = {"chat_template": job.chat_template, "ignore_eos": job.ignore_eos}
    body = write_body(job.conversation, decoding, job.blobs, model or "MODEL")
    return body | {key: value for key, value in fixed.items() if value}


def with_fix(run: Run, index: int) -> Request:
    finding = run.findings[index] if 0 <= index < len(run.findings) else None
    if finding is None or finding.repair is None:
        raise InputError(
            say("That finding has no fix that a request can apply. Change the engine as its text says.")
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


def without_fixes(run: Run, name: str) -> Request:
    """A fix that was given to several columns is taken from them all."""
    removed = next((column.fixes for column in run.request.columns if column.name == name), ())
    if not removed:
        raise InputError(say("That column has no fix to remove."))
    columns = (c.replace(fixes=tuple(f for f in c.fixes if f not in removed)) for c in run.request.columns)
    return run.request.replace(columns=tuple(columns))


def without_planted_faults(run: Run) -> Request:
    """An example, as if its servers had been mended. The fixes that made up for them go too."""
    if not any(column.planted for column in run.request.columns):
        raise InputError(say("That run has no planted fault."))
    columns = (column.replace(planted=None, fixes=()) for column in run.request.columns)
    return run.request.replace(columns=tuple(columns))


def carried_over(run: Run, conversation: Conversation) -> dict[str, Column]:
    """The engines' columns, for a later turn. A fix to the system message ends when that is typed anew."""
    retyped = conversation.system != run.request.conversation.system

    def kept(column: Column) -> Column:
        fixes = (fix.replace(system=None) if retyped else fix for fix in column.fixes)
        return column.replace(fixes=tuple(fix for fix in fixes if fix.in_use()))

    return {column.name: kept(column) for column in run.request.columns if column.backend}
