// The tags and notes of the run whose verdict the Compare page shows.
import { complainer, onAction, request } from "../http.js";
import { setUpAnnotating, showAnnotations } from "./annotating.js";

export function mount({ element }) {
  element.innerHTML = `<div class="vd history-body"><div data-opened></div><p class="vd-error" role="alert" data-problem hidden></p></div>`;
  const [part, complain] = [element.querySelector("[data-opened]"), complainer(element)];
  let shown;

  async function follow() {
    const run = document.querySelector("#verdict [data-run][data-state]")?.dataset.run;
    if (run === shown) return;
    shown = run;
    part.replaceChildren();
    complain(null);
    if (!run) return;
    const html = await (await request(`history/runs/${run}/annotations`)).text();
    if (run !== shown) return;
    part.innerHTML = html;
    showAnnotations(part);
  }

  setUpAnnotating(part, "opened", complain);
  onAction(part, { filter: (button) => location.assign(`./history?${new URLSearchParams({ tag: button.value })}`) }, complain);
  element.addEventListener("click", (event) => event.stopPropagation()); // the page sends other buttons' actions to Gradio
  new MutationObserver(() => follow().catch(complain)).observe(document.getElementById("compare"), { childList: true, subtree: true, attributeFilter: ["data-run"] });
  follow().catch(complain);
}
