// The row that was last clicked is kept in the browser's history entry, so that Back and a reload return to it.

export function rememberRows(list) {
  list.addEventListener("click", ({ target }) => {
    const row = target.closest("[data-run]");
    if (!row) return;
    const { before } = list.querySelector("[data-before]").dataset;
    history.replaceState({ run: row.dataset.run, top: row.getBoundingClientRect().top, before }, "");
  });
}

/** `load` draws the list for the URL as it is now. */
export async function returnToRow(list, load) {
  const { run, top, before } = history.state ?? {};
  if (!run) return;
  const row = () => list.querySelector(`[data-run="${run}"]`);
  if (!row() && Number(list.querySelector("[data-before]")?.dataset.before) > Number(before)) {
    const url = new URL(location.href); // newer runs have pushed it off this page
    url.searchParams.delete("after");
    url.searchParams.set("before", before);
    history.replaceState(history.state, "", url);
    await load();
  }
  if (!row()) return;
  row().ariaCurrent = "true";
  row().querySelector(".history-question").focus({ preventScroll: true });
  scrollBy(0, row().getBoundingClientRect().top - top);
}
