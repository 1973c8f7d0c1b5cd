"""The prompt of a vLLM whose answer comes without its IDs, as before 0.10.2 or behind some gateways."""

from backends.chat import second_requests
from backends.chat.answer import AnswerReader
from backends.chat.exchange import ONE_TOKEN, Exchange
from backends.chat.reply import token_ids
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Evidence, observed, reconstructed
from vlmdiff.sentences import say

_BY_TOKENIZE = say(
    "Its prompt is from /tokenize, which is not the answer's path. options.prompt_logprobs = 0 gets the IDs "
    "that the model read, but can crash a server whose GPU is full."
)


async def fetch_prompt(root: str, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
    """`prompt_logprobs` is used only where the config's options have it, because of the memory it takes."""
    route = _read_by_the_model if exchange.fields.get("prompt_logprobs") is not None else _tokenized
    return await second_requests.attempt(
        exchange, route(root, exchange, reader), "prompt", "prompt_token_ids"
    )


async def _read_by_the_model(root: str, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
    """Each position lists its own token and no other. The first has no entry, and comes from /tokenize."""
    scored = await exchange.reply(exchange.url, **ONE_TOKEN, n=1, prompt_logprobs=0)
    rest = [int(token) for (token,) in scored["prompt_logprobs"][1:]]
    first = scored.get("prompt_token_ids") or (await exchange.reply(f"{root}/tokenize"))["tokens"]
    ids = reader.prompt_ids = second_requests.checked_ids(token_ids([first[0], *rest]), reader)
    return [observed(prompt_token_ids=ids), second_requests.spelled_prompt(ids, reader)]


async def _tokenized(root: str, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
    ids = token_ids((await exchange.reply(f"{root}/tokenize"))["tokens"])
    prompt = second_requests.spelled_prompt(ids, reader)
    if len(ids) == reader.prompt_count:
        return [reconstructed(prompt_token_ids=ids, notes=(_BY_TOKENIZE,)), prompt]
    why = say(
        "/tokenize gave {ids:,} IDs, and the answer counted {count}.", ids=len(ids), count=reader.prompt_count
    )
    vocabulary = reader.tokens.vocabulary
    # Older releases leave an image as one placeholder there.
    if vocabulary and vocabulary.image_token_ids & {*ids} and len(ids) < (reader.prompt_count or 0):
        return [observed(withheld={"prompt_token_ids": why}, notes=(_BY_TOKENIZE,)), prompt]
    raise EngineError(why)
