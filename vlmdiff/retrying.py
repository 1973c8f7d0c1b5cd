"""Retrying a database write until it succeeds, so that a full disk or a lock loses nothing."""

from collections.abc import Callable

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from vlmdiff.errors import StorageError

RETRY_SECONDS = 1.0


def until_stored(on_failure: Callable[[BaseException | None], None] = lambda _: None) -> AsyncRetrying:
    """Use it as `await until_stored()(write, *arguments)`."""

    def report(state: RetryCallState) -> None:
        on_failure(state.outcome.exception() if state.outcome else None)

    retry = retry_if_exception_type(StorageError)
    return AsyncRetrying(retry=retry, wait=wait_fixed(RETRY_SECONDS), before_sleep=report)
