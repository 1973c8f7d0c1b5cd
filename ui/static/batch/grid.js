// Moving through the results grid. The URL holds the current case, so Back and a reload return to it.

function changeUrl(changes, method) {
  const url = new URL(location.href);
  for (const [key, value] of Object.entries(changes)) {
    if (value === "") url.searchParams.delete(key);
    else url.searchParams.set(key, value);
  }
  history[method](null, "", url);
}

/** `load` draws the grid for the URL as it is now. Returns a function to call after each drawing. */
export function setUpGrid(part, load) {
  const rows = () => [...part.querySelectorAll("[data-case]")];
  const current = () => rows().find((row) => row.dataset.case === new URLSearchParams(location.search).get("case"));

  function mark(scroll) {
    for (const row of rows()) row.ariaCurrent = row === current() ? "true" : null;
    if (!scroll || !current()) return false;
    (current().querySelector("[data-open]") ?? current()).focus({ preventScroll: true });
    current().scrollIntoView({ block: "center" });
    return true;
  }

  function choose(row, scroll) {
    if (row) changeUrl({ case: row.dataset.case, page: part.querySelector("table").dataset.page }, "replaceState");
    mark(scroll);
  }

  let turning = false;
  async function move(step) {
    const table = part.querySelector("table");
    if (!table || turning) return;
    const next = rows()[current() ? rows().indexOf(current()) + step : 0];
    const page = Number(table.dataset.page) + step;
    if (next || page < 0 || (step > 0 && table.dataset.more !== "true")) return choose(next, true);
    turning = true;
    changeUrl({ page, case: "" }, "pushState");
    await load().finally(() => (turning = false));
    choose(rows().at(step > 0 ? 0 : -1), true);
  }

  addEventListener("keydown", (event) => {
    const step = { KeyJ: 1, KeyK: -1 }[event.code];
    if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
    event.preventDefault();
    move(step);
  });
  part.addEventListener("click", ({ target }) => choose(target.closest("[data-case]"), false));
  part.addEventListener("change", ({ target }) => {
    const { filter } = target.dataset;
    changeUrl({ ...(filter === "backend" && { cause: "", band: "", only: "" }), [filter]: target.value, page: "", case: "" }, "pushState");
    load();
  });
  return mark;
}
