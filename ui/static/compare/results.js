// The right-hand side: the frames of the run being watched, and its evidence.
import { request } from "../http.js";

export class Results {
  constructor(answers, evidence) {
    Object.assign(this, { answers, evidence, empty: answers.innerHTML, frame: null, panel: "prompt", loaded: "" });
  }

  clear(message) {
    Object.assign(this, { frame: null, loaded: "" });
    this.answers.innerHTML = this.empty;
    if (message) this.answers.firstElementChild.textContent = message;
    this.evidence.replaceChildren();
  }

  async show(frame) {
    if (frame.html !== this.frame?.html) this.#replace(frame.html);
    this.frame = frame;
    for (const box of this.answers.querySelectorAll("[data-streaming]")) {
      const { text } = frame.columns[box.dataset.streaming];
      const atEnd = box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
      if (box.textContent !== text) box.textContent = text;
      if (atEnd) box.scrollTop = box.scrollHeight;
    }
    if (frame.state !== "running") await this.open(this.panel);
  }

  #replace(html) {
    const open = [...this.answers.querySelectorAll("details[open]")].map((details) => details.dataset.key);
    this.answers.innerHTML = html;
    for (const details of this.answers.querySelectorAll("details")) details.open = open.includes(details.dataset.key);
  }

  async open(panel) {
    const tabs = [...this.answers.querySelectorAll("[data-panel]")];
    this.panel = tabs.some((tab) => tab.dataset.panel === panel) ? panel : "prompt";
    for (const tab of tabs) tab.ariaSelected = String(tab.dataset.panel === this.panel);
    const url = `runs/${this.frame.id}/evidence/${this.panel}`;
    const wanted = `${url} ${this.frame.depth}`;
    if (wanted === this.loaded) return;
    this.loaded = wanted;
    const html = await (await request(url)).text();
    if (wanted === this.loaded && (html !== this.shown || !this.evidence.children.length)) {
      this.evidence.innerHTML = this.shown = html;
      this.evidence.dataset.evidence = this.panel;
    }
  }

  /** Fetch what a block of tokens holds, the first time that it is opened. */
  async fill(details) {
    const { block } = details.dataset;
    if (!block || !details.open) return;
    const column = encodeURIComponent(details.closest("[data-column]").dataset.column);
    const url = `runs/${this.frame.id}/evidence/${this.evidence.dataset.evidence}?column=${column}&${block}`;
    const html = await (await request(url)).text();
    if (details.dataset.block) details.insertAdjacentHTML("beforeend", html);
    delete details.dataset.block;
  }

  /** Bring the open panel into view, with the tabs that name it. */
  reveal() {
    this.evidence.scrollIntoView({ block: "nearest" });
    this.answers.querySelector("[data-panel][aria-selected=true]")?.focus();
  }

  /** The exact value, not what the panel shows in its place. */
  async field(column, name) {
    const run = await (await request(`runs/${this.frame.id}`)).json();
    const value = run.results.find((result) => result.backend === column)[name];
    return typeof value === "string" ? value : JSON.stringify(value);
  }
}

/** The clipboard API is missing on plain HTTP to another machine. */
export async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const box = document.body.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
    box.select();
    const copied = document.execCommand("copy");
    box.remove();
    if (!copied) throw new Error("The browser did not allow copying.");
  }
  button.dataset.label ??= button.textContent;
  button.textContent = "Copied";
  setTimeout(() => { button.textContent = button.dataset.label; }, 1200);
}
