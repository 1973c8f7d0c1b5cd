// A queue's results, and the lead's decisions, which change them.
import { draftOf, keepDraft } from "../drafts.js";
import { onAction, request } from "../http.js";
import { fit, openAfter } from "./boxes.js";
import { placesOf, scrollToPlace } from "./differences.js";
import { retryImages } from "./images.js";

export async function setUpDecisions(view, queue, complain) {
  const part = view.querySelector("[data-decisions]");
  const nameOf = (box) => `${queue}/${box.closest("[data-run]").dataset.run}/${box.name}`;

  function prepare(card) {
    for (const box of card.querySelectorAll("textarea")) {
      box.value = draftOf(nameOf(box)) ?? box.value;
      openAfter(box, [...box.value].slice(0, Number(box.dataset.same)).join(""));
    }
    const answers = [...card.querySelectorAll(".review-words")];
    const [first] = placesOf(answers);
    if (first) scrollToPlace(answers, first);
  }

  async function rule(button, event, ruling) {
    if (event.detail > 1) return; // by its second click, another button may be under the pointer
    const card = button.closest("[data-run]");
    const html = await (await request(`${queue}/decisions/${card.dataset.run}`, { method: "PUT", json: { ...ruling, seen: JSON.parse(card.dataset.seen) } })).text();
    if (!card.isConnected) return;
    const fresh = document.createRange().createContextualFragment(html).firstElementChild;
    const count = part.querySelector("[data-waiting-count]");
    count.textContent = Number(count.textContent.replace(/\D/g, "")) + Boolean(fresh?.matches("[data-open]")) - card.matches("[data-open]");
    card.replaceWith(fresh ?? "");
    if (fresh) prepare(fresh);
    complain(null);
    const results = document.createRange().createContextualFragment(await (await request(`${queue}/results`)).text());
    for (const name of ["[data-complete]", "[data-figures]"]) view.querySelector(name).replaceWith(results.querySelector(name));
  }

  part.addEventListener("input", ({ target }) => {
    keepDraft(nameOf(target), target.value);
    fit(target);
  });
  retryImages(part);
  onAction(part, {
    rule: (button, event) => rule(button, event, JSON.parse(button.value)),
    approve: (button, event) => rule(button, event, { correction: button.closest("[data-correction]").querySelector("textarea").value }),
  }, complain);
  part.innerHTML = await (await request(`${queue}/decisions${location.search}`)).text();
  part.querySelectorAll("[data-run]").forEach(prepare);
  if (new URLSearchParams(location.search).has("after")) part.scrollIntoView();
}
