// The form that makes a queue, or changes one.
import { draftOf, keepDraft, keepFields } from "../drafts.js";
import { sentFilter } from "../history/filter.js";
import { request } from "../http.js";

export function setUpSettings(form, queue, complain) {
  const making = form.dataset.form === "create";
  const [typed, seen] = [making ? "queue" : queue, `${queue}/seen`];
  const shown = () => form.querySelector("[data-seen]");
  keepFields(form, typed);
  // A draft remembers the settings that it began with, so that after a reload it still replaces nothing unseen.
  const began = () => draftOf(seen) ?? JSON.parse(shown().dataset.seen);
  if (!making) form.addEventListener("input", () => keepDraft(seen, began()));

  /** Whether it was saved. */
  async function save() {
    const { name, guidelines, reviewers, reviews, runs, reveal } = Object.fromEntries(new FormData(form));
    const brief = { name, guidelines, reveal: Boolean(reveal), reviewers: reviewers.split(/[\n,;]/).filter((each) => each.trim()) };
    if (making) {
      const source = Object.fromEntries(sentFilter());
      await request("review/queues", { json: { ...brief, source, reviews: Number(reviews), only_differing: runs === "differing" } });
      return true;
    }
    const overtaken = await (await request(queue, { method: "PUT", json: { ...brief, seen: began() } })).text();
    if (!overtaken) return true;
    shown().outerHTML = overtaken;
    keepDraft(seen, JSON.parse(shown().dataset.seen));
    return false;
  }

  form.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = form.querySelector("button");
    button.disabled = true;
    complain(null);
    if (!(await save().catch(complain))) return (button.disabled = false);
    for (const name of [typed, seen]) keepDraft(name, undefined);
    if (making) location.assign("./review");
    else location.reload();
  });
}
