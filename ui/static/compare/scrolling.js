// The Chatbots follow new text, jump to the first difference, and scroll together.
import { _ } from "../words.js";

const PLACES = "[data-at], [data-parted]";
const topOf = (element, box) => element.getBoundingClientRect().top - box.getBoundingClientRect().top + box.scrollTop;
const nameOf = (place) => `${place.closest("[data-at]").dataset.at} ${"parted" in place.dataset}`;

export function scrollTogether(row) {
  const boxes = () => [...row.querySelectorAll("[role=log]")];
  let [leader, following, step] = [null, true, ""];

  for (const kind of ["wheel", "pointerdown", "touchstart", "keydown"]) {
    row.addEventListener(kind, ({ target }) => { leader = target.closest("[role=log]"); }, { capture: true, passive: true });
  }
  row.addEventListener("scroll", ({ target }) => {
    if (target !== leader) return;
    following = leader.scrollTop + leader.clientHeight > leader.scrollHeight - 30;
    const place = [...leader.querySelectorAll(PLACES)].findLast((one) => topOf(one, leader) < leader.scrollTop + leader.clientHeight);
    for (const box of boxes().filter((one) => one !== leader)) {
      const twin = place && leader.scrollTop && [...box.querySelectorAll(PLACES)].find((one) => nameOf(one) === nameOf(place));
      box.scrollTop = leader.scrollTop + (twin ? topOf(twin, box) - topOf(place, leader) : 0);
    }
  }, true);

  const settle = () => {
    for (const message of row.querySelectorAll("[data-testid][aria-label]")) message.removeAttribute("aria-label"); // It is our HTML.
    for (const mark of row.querySelectorAll("[data-parted]:not([title])")) mark.title = _("The first difference");
    const now = `${new URLSearchParams(location.search).get("run")} ${boxes()[0]?.querySelectorAll("[data-at]:not([data-last])").length}`;
    if (now !== step) [step, following] = [now, true];
    if (!following) return;
    leader = null;
    const pictures = document.getElementById("pictures");
    pictures.scrollTop = pictures.scrollHeight;
    for (const box of boxes()) {
      const parted = box.querySelector("[data-last] [data-parted]");
      box.scrollTop = parted ? topOf(parted, box) - box.clientHeight / 2 : box.scrollHeight;
    }
  };
  new MutationObserver(settle).observe(row, { childList: true, subtree: true });
  new ResizeObserver(settle).observe(row);
}

/** The panel is drawn a moment later and changes the page's height, so it is followed until the person moves. */
export function scrollToPanel(page, name) {
  const box = document.getElementById("evidence_box");
  const done = new AbortController();
  const resized = new ResizeObserver(() => {
    box.scrollIntoView();
    if (box.querySelector(`[data-evidence=${name}]`)) setTimeout(() => done.abort(), 2000);
  });
  for (const element of [page, box]) resized.observe(element);
  done.signal.addEventListener("abort", () => resized.disconnect());
  for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, () => done.abort(), { signal: done.signal });
}
