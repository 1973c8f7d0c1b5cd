"""The buttons in a message and in the verdict."""

from functools import partial

from ui.compare.actions.editor import edit
from ui.compare.actions.tab import Click, Tab, system_fields
from ui.compare.chat import (
    turns_of,
    with_system,
)
from vlmdiff.runs.reruns import with_fix, without_fixes, without_planted_faults


async def open_run(tab: Tab, click: Click) -> None:
    tab.open(await tab.run(click))


async def show(tab: Tab, click: Click) -> None:
    tab.chat = tab.chat.replace(shown=(await tab.run(click)).id)


async def follow(tab: Tab, click: Click) -> None:
    run = await tab.run(click)
    if run.id != tab.chat.turns.run or tab.chat.turns.unsent:
        tab.set_aside()
        tab.chat = tab.chat.moved_to(turns_of(run))
    tab.chat = tab.chat.replace(turns=tab.chat.turns.replace(follow=click.column))
    tab.changes["each_its_own"] = False


async def retry(tab: Tab, click: Click) -> None:
    run = await tab.run(click)
    messages = with_system(run.request.conversation.messages, tab.system())
    turns = tab.chat.turns
    await tab.start(messages, run, set_aside=turns if run.id != turns.run or turns.unsent else None)


async def restore(tab: Tab, _click: Click) -> None:
    if tab.chat.aside:
        *others, turns = tab.chat.aside
        left = tab.chat.replace(aside=()).leaving_for(turns)
        tab.chat = left.replace(aside=(*left.aside, *others))
        tab.changes |= system_fields(turns.messages)


async def discard(tab: Tab, _click: Click) -> None:
    tab.chat = tab.chat.replace(aside=tab.chat.aside[:-1])


async def stop(tab: Tab, click: Click) -> None:
    await tab.runner.cancel((await tab.run(click)).id)


async def diagnose(tab: Tab, click: Click) -> None:
    admit = partial(tab.allowance.diagnosis, of_stored_run=True)
    await tab.runner.diagnose((await tab.run(click)).id, [admit])


async def reduce(tab: Tab, click: Click) -> None:
    run, admit = await tab.run(click), partial(tab.allowance.diagnosis, of_stored_run=True)
    await tab.runner.reduce(run.id, click.column or None, tab.viewer.name, [admit], room=tab.allowance.upload)
    tab.chat = tab.chat.replace(reducing=(run.id, run.reduction.run_id))


async def fix(tab: Tab, click: Click) -> None:
    await tab.rerun(await tab.run(click), partial(with_fix, index=click.index))


async def unfix(tab: Tab, click: Click) -> None:
    await tab.rerun(await tab.run(click), partial(without_fixes, name=click.column))


async def unplant(tab: Tab, click: Click) -> None:
    await tab.rerun(await tab.run(click), without_planted_faults)


_ACTIONS = (edit, show, follow, retry, restore, discard, stop, diagnose, reduce, fix, unfix, unplant)
CLICKS = {"open": open_run} | {action.__name__: action for action in _ACTIONS}
"""By the button's `data-action`."""
BESIDE_THE_EDITOR = (show, discard, stop, diagnose, reduce)
