from tests.support.page_client import PageClient


async def test_a_reduction_counts_against_a_visitors_runs(public, visitor):
    async with PageClient(public.url, visitor) as tab:
        runs = [await tab.finished(await tab.start("Hello")) for _ in range(3)]
        allowed = await tab.http.post(f"runs/{runs[0]['id']}/reduce")
        await tab.finished(runs[0]["id"])
        refused = await tab.http.post(f"runs/{runs[1]['id']}/reduce")
    assert (allowed.status_code, refused.status_code) == (200, 429)
    assert "runs an hour" in refused.json()["error"]
