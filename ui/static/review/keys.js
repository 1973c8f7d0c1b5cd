// The desk's keys. Most press the button that shows them.

const DESK = { d: "difference", t: "tie", x: "allBad", s: "skip", u: "undo", v: "reveal", z: "zoom" };
const ZOOMED = { "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", z: "zoomNext" };
export const SCROLLING = { j: 1, k: -1 };

/** On a Cyrillic or Arabic layout, a key counts as the Latin letter in its place. AZERTY's digits need no shift. */
export function keyOf({ key, code }) {
  const place = /^(Key|Digit)(.)$/.exec(code);
  const foreign = place && (place[1] === "Digit" ? !/[-+=]/.test(key) : !/^[ -~]$/.test(key));
  return (foreign ? place[2] : key).toLowerCase();
}

/** What the key does just now, if anything. */
export function pressFor(key, desk) {
  const click = (button) => button && (() => button.click());
  const action = (name) => name && click(desk.root.querySelector(`[data-action=${name}]`));
  const pane = desk.zoom.dialog.open ? desk.zoom.pane : desk.card?.images;
  if (key in SCROLLING) return pane && (() => pane.scrollBy(0, (SCROLLING[key] * pane.clientHeight) / 3));
  if (desk.zoom.dialog.open) return action(ZOOMED[key]);
  if (desk.part("reveal").open) return null;
  if (key === "g") return click(desk.part("guidelines")?.querySelector("summary"));
  const { card } = desk;
  if (key in DESK || !card) return action(DESK[key]);
  if (/^[1-9]$/.test(key)) return click(card.answers[key - 1]?.querySelector("[data-action=best]"));
  const others = { arrowleft: () => card.move(-1), arrowright: () => card.move(1), n: () => card.note.focus() };
  return others[key] ?? click([...card.current.querySelectorAll("[data-key]")].find((button) => button.dataset.key === key));
}
