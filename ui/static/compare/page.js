// What Gradio's events cannot do from Python: the address, the clipboard, and buttons inside messages.
import { request } from "../http.js";
import { _ } from "../words.js";
import { scrollToPanel, scrollTogether } from "./scrolling.js";
import { tendVerdict } from "./verdict.js";
import { zoom } from "./zoom.js";

const update = (props) => ({ __type__: "update", ...props });
const nearest = (element, name) => element.closest(`[data-${name}]`)?.dataset[name];
const DRAFT = "vlmdiff_draft";
let panel = "prompt";
let failures = 0;
let draft = new Map();

/** Gradio would open any file that an event names. So a box's files travel in its text, by their hashes. */
const packed = ({ text, files }) => ({ text: JSON.stringify({ text, files: files.map((file) => [file.path, file.orig_name ?? ""]) }), files: [] });
export const withoutFileReferences = (...values) => values.map((value) => (value?.files ? packed(value) : value));

/** In the box itself: a value that Gradio sets arrives a moment later, over what was typed meanwhile. */
export function removeSent(sent) {
  const [{ text, files }, box] = [JSON.parse(sent), document.querySelector("#composer textarea")];
  if (box.value.startsWith(text)) box.setRangeText("", 0, text.length);
  box.dispatchEvent(new Event("input", { bubbles: true }));
  for (const button of [...document.querySelectorAll("#composer .delete-button")].slice(0, files).reverse()) button.click();
}

/** A tab that is reloaded gets its own draft, and a new tab gets the latest of any. */
function inStorages(use) {
  return ["sessionStorage", "localStorage"].map((name) => {
    try {
      return use(window[name]);
    } catch {
      return null; // It is full, or a frame may not use it. The draft then stays in the page.
    }
  });
}

export function keep(names, values) {
  if (!values[0]) return; // The chat has yet to load.
  draft = new Map(names.map((name, at) => [name, values[at]]));
  const kept = JSON.stringify(withoutFileReferences(...values));
  inStorages((storage) => storage.setItem(DRAFT, kept));
}

/** While Gradio waits for a server that has gone, it runs no event, and then it reloads the page. */
function keepTyped({ target }) {
  const name = [...draft.keys()].find((each) => target.closest(`#${each}`));
  if (!name || !target.matches("textarea, input[type=text], input[type=number]")) return;
  const [before, typed] = [draft.get(name), target.type === "number" ? target.valueAsNumber : target.value];
  draft.set(name, before?.files ? { ...before, text: typed } : typed);
  keep([...draft.keys()], [...draft.values()]);
}

export const arrive = () => [inStorages((storage) => storage.getItem(DRAFT)).find(Boolean), new URLSearchParams(location.search).get("run")];

/** The decoding settings that are not at their default, so that none is on unseen. It quotes no text. */
export function changed(defaults, values) {
  const named = Object.entries(defaults).flatMap(([name, usual], at) => {
    if ((values[at] ?? "") === usual) return [];
    return typeof values[at] === "string" ? name : `${name}=${values[at] ?? ""}`;
  });
  return named.length ? `<p class="vd vd-faint" data-changed>${named.join(", ")}</p>` : "";
}

export const showControls = () => document.body.classList.add("chat-loaded");
export const folded = () => update({ open: false });
export const opened = () => update({ open: true });
/** Beside it, every engine's column must fit. */
export const openIfWide = (engines) => update({ open: innerWidth > Math.max(1100, 560 + 200 * engines.length) });
export const closeIfNarrow = () => update(innerWidth > 1100 ? {} : { open: false });
export const clickedPanel = () => panel;

export function showAddress(chat, ...others) {
  const url = new URL(location);
  const run = chat && JSON.parse(chat).turns.run;
  if (run) url.searchParams.set("run", run);
  else if (chat) url.searchParams.delete("run");
  history.replaceState(null, "", url);
  return [chat, ...others];
}

/** A changed chat is drawn again. If the server is gone, Gradio then waits for it and reloads the page. */
export async function tryAgain(chat) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  return ++failures % 5 ? `${chat} ` : chat;
}

export function mount({ element, trigger }) {
  const page = document.getElementById("compare");
  const act = (button) => {
    const { action, column, index } = button.dataset;
    trigger("click", { click: { action, run: nearest(button, "run"), column, index } });
    if (action === "show") element.scrollIntoView({ block: "nearest" });
  };
  page.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    const { action, copy, field, text, opens, picture, zoom: zooms } = button?.dataset ?? {};
    if (event.detail > 1) return; // The first click may have put another button there.
    if (zooms || picture) zoom(zooms ? button : page.querySelector(`[data-shows="${picture}"] button`));
    else if (copy || field || text) copyFrom(button).catch((error) => flash(button, error.message));
    else if (opens) {
      panel = opens;
      trigger("select");
      scrollToPanel(page, opens);
    } else if (action) act(button);
  });
  page.addEventListener("toggle", ({ target }) => target.open && target.dataset.block && fill(target), true);
  new MutationObserver(() => {
    const button = element.querySelector("[data-at-once]");
    button?.removeAttribute("data-at-once");
    if (button) act(button);
  }).observe(element, { childList: true, subtree: true });
  page.addEventListener("keypress", sendAtOnce, true);
  document.addEventListener("input", keepTyped);
  dropAnywhere();
  tendVerdict(page, element);
  scrollTogether(document.getElementById("columns"));
}

/** After Enter, Gradio waits a frame to read the box, and so would send the next message's first letters. */
function sendAtOnce(event) {
  if (event.key !== "Enter" || event.shiftKey || !event.target.matches("#composer textarea")) return;
  event.preventDefault();
  event.stopPropagation();
  document.querySelector("#composer .submit-button").click();
}

/** The exact value, not what the page shows in its place. */
async function valueFor(button) {
  if (button.dataset.text) return JSON.parse(button.dataset.text);
  const [run, column, { field }] = [nearest(button, "run") ?? nearest(button, "of"), nearest(button, "column"), button.dataset];
  const got = await (await request(field ? `runs/${run}` : `runs/${run}/request?${new URLSearchParams({ column })}`)).json();
  const value = field ? got.results.find((result) => result.backend === column)[field] : got;
  return typeof value === "string" ? value : JSON.stringify(value, null, field ? 0 : 1);
}

async function copyFrom(button) {
  const text = await valueFor(button);
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else { // on plain HTTP to another machine
    const box = document.body.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
    box.select();
    const copied = document.execCommand("copy");
    box.remove();
    if (!copied) throw new Error(_("The browser did not allow copying."));
  }
  flash(button, _("Copied"));
}

function flash(button, text) {
  button.dataset.label ??= button.textContent;
  button.textContent = text;
  setTimeout(() => { button.textContent = button.dataset.label; }, 2000);
}

/** Fetch what a block of tokens holds, the first time that it is opened. */
async function fill(details) {
  const query = `column=${encodeURIComponent(nearest(details, "column"))}&${details.dataset.block}`;
  const html = await (await request(`runs/${nearest(details, "of")}/tokens/${nearest(details, "evidence")}?${query}`)).text();
  if (details.dataset.block) details.insertAdjacentHTML("beforeend", html);
  delete details.dataset.block;
}

/** A file that misses the composer would take the tab to that file. */
function dropAnywhere() {
  document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length || event.target.closest(".multimodal-textbox")) return;
    event.preventDefault();
    const { dataTransfer } = event;
    document.querySelector("#foot textarea").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
  });
}
