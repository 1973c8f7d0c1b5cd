"""For a server that names tokens by their text in a stream, and gives IDs in a whole reply."""

from backends.chat import second_requests, token_checks
from backends.chat.answer import AnswerReader
from backends.chat.exchange import ONE_TOKEN, Exchange
from backends.chat.known import KnownServerBackend
from backends.chat.refusals import Fields
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import Evidence, observed


class UnstreamedIdsBackend(KnownServerBackend):
    id_fields: Fields
    """What asks for the IDs in a request that is not streamed."""

    async def complete_tokens(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        """The answer is made again only if the stream lacks some tokens, or leaves their IDs in doubt."""
        if reader.ids_from == "engine":
            in_doubt = bool(reader.ids and reader.tokens.named and not reader.steps)
        else:
            in_doubt = reader.has_gaps or min(reader.ids) < 0 or token_checks.strips_spaces(reader.tokens)
        if not in_doubt or reader.cut_short:
            return []
        again = second_requests.read_again(exchange, reader, self.reader(job), **self.id_fields)
        return await second_requests.attempt(exchange, again)

    async def further_evidence(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        if reader.prompt_ids:
            return [second_requests.spelled_prompt(reader.prompt_ids, reader)]
        prompt = self._prompt(job, exchange, reader)
        return await second_requests.attempt(exchange, prompt, "prompt", "prompt_token_ids")

    async def _prompt(self, job: Job, exchange: Exchange, reader: AnswerReader) -> list[Evidence]:
        again = self.reader(job)
        again.read(await exchange.reply(exchange.url, **ONE_TOKEN, **self.id_fields))
        ids = second_requests.checked_ids(again.prompt_ids, reader)
        return [observed(prompt_token_ids=ids), second_requests.spelled_prompt(ids, reader)]
