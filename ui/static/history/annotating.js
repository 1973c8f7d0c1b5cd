// Adding and removing the tags and notes of the runs in an element. Each is in a [data-annotated].
import { draftOf, keepDraft } from "../drafts.js";
import { onAction, request } from "../http.js";
import { showLocalTimes } from "./filter.js";
import { _ } from "../words.js";

const runOf = (inside) => inside.closest("[data-annotated]").dataset.annotated;
const nameOf = (form) => `${runOf(form)}.${form.dataset.form}`;

/** What was typed and not saved comes back wherever its run is shown. */
export function showAnnotations(root) {
  showLocalTimes(root);
  for (const form of root.querySelectorAll("[data-form]")) {
    form.elements.text.value = draftOf(nameOf(form)) ?? "";
    if (form.elements.text.value) form.hidden = false;
  }
}

/** `drawn` names the template in which the server returns a changed run. */
export function setUpAnnotating(root, drawn, complain) {
  const saving = new Set();

  async function change(inside, path, options, saved = () => {}) {
    const run = runOf(inside);
    const html = await (await request(`history/runs/${run}/${path}?drawn=${drawn}`, options)).text();
    saved();
    complain(null);
    const old = root.querySelector(`[data-annotated="${run}"]`);
    if (!old) return;
    const fresh = document.createRange().createContextualFragment(html).firstElementChild;
    const focused = document.activeElement;
    const writing = old.contains(focused) && focused.name === "text" && focused.form.dataset.form;
    old.replaceWith(fresh);
    showAnnotations(fresh);
    const box = writing && fresh.querySelector(`[data-form=${writing}]:not([hidden]) [name=text]`);
    if (box) box.focus();
    else if (document.activeElement === document.body) fresh.querySelector(`[data-action=write][value=${path === "tags" ? "tag" : "note"}]`).focus();
  }

  onAction(root, {
    untag: (button, event) => event.detail > 1 || change(button, "tags", { method: "PUT", json: { tag: button.value, present: false } }),
    deleteNote: (button) => confirm(_("Delete this note?")) && change(button, `notes/${button.value}`, { method: "DELETE" }),
    write(button) {
      const form = button.closest("[data-annotated]").querySelector(`[data-form=${button.value}]`);
      form.hidden = !form.hidden && !form.elements.text.value;
      form.elements.text.focus();
    },
  }, complain);
  root.addEventListener("input", ({ target }) => keepDraft(nameOf(target.form), target.value || undefined));
  root.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [form, name, text] = [event.target, nameOf(event.target), event.target.elements.text.value];
    if (saving.has(name)) return;
    const [path, options] = form.dataset.form === "tag" ? ["tags", { method: "PUT", json: { tag: text } }] : ["notes", { json: { text } }];
    saving.add(name);
    await change(form, path, options, () => {
      const now = draftOf(name) ?? ""; // more may have been typed while this was on its way
      keepDraft(name, (now.startsWith(text) ? now.slice(text.length).trimStart() : now) || undefined);
    }).catch(complain);
    saving.delete(name);
  });
}
