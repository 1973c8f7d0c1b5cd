// The verdict is drawn again at each step of a diagnosis. This keeps its timer, its open details and its room.
import { _ } from "../words.js";

const [USUAL_VERDICT, GAPS] = [190, 22]; // pixels

export function tendVerdict(page, verdict) {
  const opened = new Set();
  const keyOf = (details) => `${details.closest("[data-run]")?.dataset.run} ${details.dataset.key}`;
  let reported, since; // The server says how long it has been only when a step begins.

  const tick = () => {
    const timer = verdict.querySelector("[data-elapsed]");
    if (timer?.dataset.elapsed !== reported) [reported, since] = [timer?.dataset.elapsed, Date.now()];
    if (!timer) return;
    const text = _("{seconds} s", { seconds: Math.floor(Number(reported) + (Date.now() - since) / 1000) });
    if (timer.textContent !== text) timer.textContent = text;
  };
  const reopen = () => {
    for (const details of verdict.querySelectorAll("details[data-key]:not([open])")) details.open ||= opened.has(keyOf(details));
  };
  /** Details that are open take no room from the answers, so that the page stands still under the pointer. */
  const makeRoom = () => {
    const lines = verdict.querySelector(".run-verdict");
    if (!lines || lines.querySelector("details[open]")) return;
    const [answers, foot] = ["#conversation", "#composing"].map((part) => page.querySelector(part).getBoundingClientRect());
    const below = Math.max(lines.getBoundingClientRect().bottom - answers.bottom, USUAL_VERDICT);
    page.style.setProperty("--taken", `${answers.top + scrollY + below + foot.height + GAPS}px`);
  };

  verdict.addEventListener("click", ({ target }) => {
    const details = target.closest("[data-key] > summary")?.parentElement;
    if (details) opened[details.open ? "delete" : "add"](keyOf(details));
  });
  new MutationObserver(() => { reopen(); tick(); }).observe(verdict, { childList: true, subtree: true, attributeFilter: ["open"] });
  new ResizeObserver(() => requestAnimationFrame(makeRoom)).observe(verdict);
  setInterval(tick, 500);
}
