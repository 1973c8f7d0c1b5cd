"""Evidence that a stream lacks, from the same body sent again. Nothing here may lose the answer."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Sequence
from typing import Any

import httpx

from backends.chat.answer import AnswerReader
from backends.chat.exchange import UNSTREAMED, Exchange
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Evidence, observed, reconstructed
from vlmdiff.sentences import say

log = logging.getLogger(__name__)
_READ_AGAIN = say(
    "Its stream did not name every token, so they come from a second request with the same answer."
)


async def attempt(exchange: Exchange, work: Awaitable[list[Evidence]], *pieces: str) -> list[Evidence]:
    """The evidence that `work` gives, or else why `pieces` are missing."""
    try:
        async with asyncio.timeout(exchange.max_wait):
            return await work
    except EngineError as error:
        why = str(error)
    except TimeoutError:
        why = say("The request for it took more than {wait:g} s.", wait=exchange.max_wait)
    except httpx.HTTPError:
        why = say("The connection broke during the request for it.")
    except (TypeError, LookupError, AttributeError, ValueError):
        log.info("Cannot read a server's %s", " and ".join(pieces) or "tokens", exc_info=True)
        why = say("vlmdiff cannot read it from this version of the server.")
    return [observed(withheld=dict.fromkeys(pieces, why))]


async def read_again(
    exchange: Exchange, reader: AnswerReader, again: AnswerReader, **changes: Any
) -> list[Evidence]:
    """Ask for the whole answer unstreamed, into `again`. If it is the same, `reader` takes its tokens."""
    again.read(await exchange.reply(exchange.url, **UNSTREAMED, **changes))
    rest = iter(again.ids)
    same = again.text.strip() == reader.text.strip() != "" or (
        bool(reader.ids) and all(token in rest for token in reader.ids)
    )
    if not (same and again.ids and again.answer_count == reader.answer_count):
        return []
    reader.take_tokens(again)
    return [observed(notes=(_READ_AGAIN,))]


def checked_ids(ids: Sequence[int] | None, reader: AnswerReader) -> tuple[int, ...]:
    """Prompt IDs from another request than the answer's count only if they are as many as it read."""
    if not ids:
        raise EngineError(say("This version of the server did not return them. Upgrade it."))
    if reader.prompt_count is None:
        raise EngineError(say("The answer came without a count of its prompt tokens to check them against."))
    if len(ids) != reader.prompt_count:
        raise EngineError(
            say(
                "The server showed {ids:,} IDs, and counted {count}.", ids=len(ids), count=reader.prompt_count
            )
        )
    return tuple(ids)


def spelled_prompt(ids: Sequence[int], reader: AnswerReader) -> Evidence:
    """The text of a prompt's IDs, with one placeholder for each run of image tokens."""
    if (vocabulary := reader.tokens.vocabulary) is None:
        return observed(
            withheld={"prompt": say("Spelling its IDs takes the model's files: name it in model.")}
        )
    runs = itertools.groupby(ids)
    short = ([token] if token in vocabulary.image_token_ids else [*run] for token, run in runs)
    return reconstructed(prompt=vocabulary.decode([*itertools.chain(*short)], False))
