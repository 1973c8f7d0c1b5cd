// The URL holds the filter and the page. Everything that changes either goes through it.
import { draftOf, keepDraft } from "../drafts.js";
import { complainer, onAction, request } from "../http.js";
import { KEYS, sentFilter, showLocalTimes, typedFilter } from "./filter.js";
import { _ } from "../words.js";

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
  const nameOf = (draft) => `${draft.closest("[data-run]").dataset.run}.${draft.dataset.form}`;

  /** What was typed and not saved comes back wherever its run is shown. */
  function show(root) {
    showLocalTimes(root);
    for (const draft of root.querySelectorAll("[data-form]")) {
      draft.elements.text.value = draftOf(nameOf(draft)) ?? "";
      if (draft.elements.text.value) draft.hidden = false;
    }
  }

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
    show(list);
    list.ariaBusy = "false";
  }

  function followUrl() {
    showFilter(element, form);
    return load();
  }

  function go(query) {
    const url = new URL(location.href);
    for (const key of [...KEYS, "before", "after"]) url.searchParams.delete(key);
    for (const [key, value] of query) if (value.trim()) url.searchParams.set(key, value);
    if (url.href !== location.href) history.pushState(null, "", url);
    return followUrl();
  }

  async function change(inside, path, options) {
    const row = inside.closest("[data-run]");
    const html = await (await request(`history/runs/${row.dataset.run}/${path}`, options)).text();
    const fresh = document.createRange().createContextualFragment(html).firstElementChild;
    if (inside.dataset.form) keepDraft(nameOf(inside), undefined);
    list.querySelector(`[data-run="${row.dataset.run}"]`)?.replaceWith(fresh);
    show(fresh);
    complain(null);
    fresh.querySelector(`[data-action=write][value=${path === "tags" ? "tag" : "note"}]`).focus();
  }

  const withKey = (button) => go([...typedFilter(), [button.dataset.key, button.value]]);
  onAction(element, {
    clear: () => go([]),
    filter: withKey,
    turn: (button) => withKey(button).then(() => scrollTo(0, 0)),
    untag: (button) => change(button, "tags", { method: "PUT", json: { tag: button.value, present: false } }),
    deleteNote: (button) => confirm(_("Delete this note?")) && change(button, `notes/${button.value}`, { method: "DELETE" }),
    write(button) {
      const draft = button.closest("[data-run]").querySelector(`[data-form=${button.value}]`);
      draft.hidden = !draft.hidden;
      draft.elements.text.focus();
    },
    async deleteRun(button) {
      if (!confirm(_("Delete this run, with its notes, votes and any images that nothing else uses? This cannot be undone."))) return;
      await request(`history/runs/${button.closest("[data-run]").dataset.run}`, { method: "DELETE" });
      await load();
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

  list.addEventListener("input", ({ target }) => keepDraft(nameOf(target.form), target.value || undefined));
  form.addEventListener("change", (event) => {
    const halfTyped = event.target.type === "date" && event.target.value.startsWith("0");
    if (event.target.name !== "q" && !halfTyped) go(new FormData(form));
  });
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    const draft = event.target;
    if (draft === form) return go(new FormData(form));
    const text = draft.elements.text.value;
    const [path, options] = draft.dataset.form === "tag" ? ["tags", { method: "PUT", json: { tag: text } }] : ["notes", { json: { text } }];
    draft.querySelector("button").disabled = true;
    await change(draft, path, options).catch(complain);
    draft.querySelector("button").disabled = false;
  });
  addEventListener("popstate", followUrl);
  await followUrl();
}

function showFilter(element, form) {
  const filter = typedFilter();
  for (const key of KEYS) {
    const [field, value] = [form.elements[key], filter.get(key) ?? ""];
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
