import pytest

from tests.support.page_client import PageClient, Refused


async def test_a_reduction_counts_against_a_visitors_runs(public, visitor):
    async with PageClient(public.url, visitor) as tab:
        runs = [await tab.finished(await tab.start("Hello")) for _ in range(3)]
        await tab.click("reduce", runs[0]["id"])
        await tab.finished(runs[0]["id"])
        with pytest.raises(Refused, match="runs an hour"):
            await tab.click("reduce", runs[1]["id"])
