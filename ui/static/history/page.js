// The URL holds the filter and the page. Everything that changes either goes through it.
import { draftOf, keepDraft } from "../drafts.js";
import { complainer, onAction, request } from "../http.js";
import { setUpAnnotating, showAnnotations } from "./annotating.js";
import { KEYS, sentFilter, typedFilter } from "./filter.js";
import { rememberRows, returnToRow } from "./place.js";
import { _ } from "../words.js";

const searchDraft = () => `history?${typedFilter()}`;

export async function mount({ element }) {
  try {
    element.innerHTML = await (await request("history/frame")).text();
  } catch (error) {
    element.textContent = error.message;
    return;
  }
  const [form, list] = ["filters", "list"].map((name) => element.querySelector(`[data-${name}]`));
  let loads = 0;
  const complain = complainer(element);
  setUpAnnotating(list, "row", complain);
  rememberRows(list);

  async function load() {
    const mine = ++loads;
    const query = sentFilter();
    for (const [key, value] of new URLSearchParams(location.search)) {
      if (key === "before" || key === "after") query.set(key, value);
    }
    list.ariaBusy = "true";
    const loaded = await request(`history/runs?${query}`).then((response) => response.text()).catch((error) => error);
    if (mine !== loads) return;
    complain(loaded instanceof Error ? loaded : null);
    list.innerHTML = loaded instanceof Error ? "" : loaded;
    showAnnotations(list);
    list.ariaBusy = "false";
  }

  async function followUrl() {
    showFilter(element, form);
    await load();
    await returnToRow(list, load);
  }

  function go(query) {
    const url = new URL(location.href);
    for (const key of [...KEYS, "before", "after"]) url.searchParams.delete(key);
    for (const [key, value] of query) if (value.trim()) url.searchParams.set(key, value);
    if (url.href !== location.href) history.pushState(null, "", url);
    else history.replaceState(null, "");
    return followUrl();
  }

  function search(query) {
    keepDraft(searchDraft(), undefined);
    return go(query);
  }

  onAction(element, {
    clear: () => search([]),
    filter: (button) => search([...new FormData(form), [button.dataset.key, button.value]]),
    turn: (button) => go([...typedFilter(), [button.dataset.key, button.value]]).then(() => scrollTo(0, 0)),
    async deleteRun(button) {
      if (!confirm(_("Delete this run, with its notes, votes and any images that nothing else uses? This cannot be undone."))) return;
      await request(`history/runs/${button.closest("[data-run]").dataset.run}`, { method: "DELETE" });
      await load();
    },
    async deleteUnsent(button) {
      if (!confirm(_("Delete the images that you attached and did not send? Any that are still in your message must be added again."))) return;
      await request("history/unsent", { method: "DELETE" });
      button.closest("p").hidden = true;
    },
    async deleteMatching(button) {
      const filter = sentFilter();
      const { count, before } = await (await request(`history/count?${filter}`)).json();
      if (!count) throw new Error(_("No run matches, so there is nothing to delete."));
      const runs = count === 1 ? _("the 1 run that matches") : _("all {count} runs that match", { count: count.toLocaleString() });
      if (!confirm(_("Delete {runs}, with their notes, votes and images? This cannot be undone.", { runs }))) return;
      button.disabled = true;
      list.ariaBusy = "true";
      await request(`history/runs?${filter}&before=${before}`, { method: "DELETE" }).finally(() => { button.disabled = false; });
      await go(typedFilter());
    },
  }, complain);

  form.elements.q.addEventListener("input", ({ target }) => keepDraft(searchDraft(), target.value));
  form.addEventListener("change", (event) => {
    const halfTyped = event.target.type === "date" && event.target.value.startsWith("0");
    if (event.target.name !== "q" && !halfTyped) search(new FormData(form));
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    search(new FormData(form));
  });
  addEventListener("popstate", followUrl);
  await followUrl();
}

function showFilter(element, form) {
  const filter = typedFilter();
  for (const key of KEYS) {
    const [field, value] = [form.elements[key], (key === "q" ? draftOf(searchDraft()) : null) ?? filter.get(key) ?? ""];
    if (field.options && value) {
      if (![...field.options].some((option) => option.value === value)) field.add(new Option(value, value));
      field.closest("label").hidden = false;
    }
    if (field.value !== value) field.value = value;
  }
  for (const button of element.querySelectorAll("[data-filtered]")) button.hidden = !filter.size;
  for (const link of element.querySelectorAll("[data-follows]")) {
    link.href = `${link.dataset.follows}&${"asTyped" in link.dataset ? filter : sentFilter()}`.replace(/&$/, "");
  }
}
