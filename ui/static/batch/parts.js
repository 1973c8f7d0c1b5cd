import { showLocalTimes } from "../history/filter.js";
import { request } from "../http.js";

const shown = new WeakMap();

export const html = async (url) => (await request(url)).text();
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

/** Replace a part's content if it has changed, and keep the keyboard where it was. Returns whether it had. */
export function fill(part, content) {
  if (shown.get(part) === content) return false;
  shown.set(part, content);
  const focused = part.contains(document.activeElement) && document.activeElement;
  const folds = () => [...part.querySelectorAll("details")];
  const open = folds().map((fold) => fold.open);
  part.innerHTML = content;
  if (open.length === folds().length) folds().forEach((fold, at) => (fold.open = open[at]));
  showLocalTimes(part);
  const twin = (other) => other.href === focused.href && other.name === focused.name && other.dataset.action === focused.dataset.action && other.dataset.filter === focused.dataset.filter && !other.dataset.settle;
  if (focused) [...part.querySelectorAll(focused.tagName)].find(twin)?.focus({ preventScroll: true });
  return true;
}
