// Joins the editor, the settings and the results, and talks to the server.
import { onAction, request } from "../http.js";
import * as drafts from "./draft.js";
import { Editor } from "./editor.js";
import { EnginePicker } from "./engines.js";
import { copy, Results } from "./results.js";
import { readDecoding, restoreSettings, showDecoding, typedSettings } from "./settings.js";

const post = async (url, json = {}) => (await request(url, { json })).json();

export async function mount({ element, trigger, props, watch }) {
  const root = element.firstElementChild.cloneNode();
  try {
    root.innerHTML = await (await request("compare/layout")).text();
  } catch (error) {
    root.textContent = error.message;
  }
  element.after(root); // Gradio rewrites what is inside `element` at every frame
  if (!root.children.length) return;
  const page = new ComparePage(root, (run) => trigger("submit", { run }));
  watch("value", () => page.receive(props.value).catch(page.fail));
  await page.start().catch(page.fail);
}

class ComparePage {
  constructor(root, watchRun) {
    const find = (name) => root.querySelector(`[data-${name}]`);
    Object.assign(this, { root, find, watchRun, draft: drafts.load(find("viewer").dataset.viewer), busy: false });
    this.editor = new Editor(root, () => this.changed(), this.fail);
    this.engines = new EnginePicker(find("engines"));
    this.results = new Results(find("answers"), find("evidence"));
    this.pasted = find("pasted").querySelector("textarea");
    this.listen();
  }

  fail = (error) => {
    const box = this.find("error");
    Object.assign(box, { textContent: error?.message ?? "", hidden: !error });
    if (error) box.scrollIntoView({ block: "nearest" });
  };

  async start() {
    restoreSettings(this.find("settings"), this.draft.settings);
    this.draw();
    this.engines.poll();
    const linked = new URLSearchParams(location.search).get("run");
    if (linked && linked !== this.draft.run) await this.open(linked);
    else if (this.draft.run) await this.resume(this.draft.run);
  }

  /** The draft outlives a run that has been deleted. */
  async resume(id) {
    this.draft.run = null;
    history.replaceState(null, "", this.address(null));
    this.changed();
    await request(`runs/${id}/draft`);
    this.follow(id);
    this.changed();
  }

  listen() {
    const { root, find } = this;
    const runUrl = (action) => `runs/${this.draft.run}/${action}`;
    root.addEventListener("click", (event) => event.target.closest("button") && this.fail(null), true);
    root.addEventListener("toggle", (event) => this.results.fill(event.target).catch(this.fail), true);
    onAction(root, {
      send: () => this.once(() => this.send()),
      stop: () => post(runUrl("stop")),
      diagnose: () => this.once(async () => { await post(runUrl("diagnose")); this.watchRun(this.draft.run); }),
      reduce: (button) => this.once(() => this.reduce(button.dataset.backend)),
      "stop-reducing": () => post(runUrl("stop")),
      stage: async (cell) => { await this.results.open(cell.dataset.opens); this.results.reveal(); },
      fix: (button) => this.once(async () => this.open((await post(runUrl(`fix/${button.dataset.index}`))).id)),
      unfix: (button) => this.once(async () => this.open((await post(runUrl(`unfix?${new URLSearchParams({ column: button.closest("[data-column]").dataset.column })}`))).id)),
      example: (button) => this.mayReplace() && this.once(async () => this.open((await post(`compare/examples/${button.dataset.index}`)).id)),
      panel: (tab) => this.results.open(tab.dataset.panel),
      copy: async (button) => copy(await this.results.field(button.closest("[data-column]").dataset.column, button.dataset.field), button),
      export: async (button) => copy(JSON.stringify(await post("compare/export", this.body()), null, 1), button),
      "show-import": () => { find("import").hidden = !find("import").hidden; find("import").firstElementChild.focus(); },
      import: () => this.import(),
      clear: () => this.mayReplace() && this.clear(),
      "add-turn": () => this.addTurn(),
    }, this.fail);
    root.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) root.querySelector("[data-action=send]").click();
    });
    document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
    document.addEventListener("drop", (event) => {
      if (!event.dataTransfer.files.length) return;
      event.preventDefault();
      (event.target.closest?.(".cmp-turn") ?? find("composer").firstElementChild).addFiles(event.dataTransfer.files);
    });
    find("system").onchange = ({ target: { value } }) => {
      drafts.setSystem(this.draft, value);
      this.draw();
      find("system").value = value;
      if (value === "text") find("turns").querySelector("textarea").focus();
    };
    find("continue").onchange = (event) => { this.draft.picked = event.target.value; this.changed(); };
    find("markdown").onchange = (event) => root.classList.toggle("show-markdown", event.target.checked);
    find("settings").oninput = this.pasted.oninput = find("engines").parentElement.onchange = () => this.changed();
    addEventListener("popstate", () => location.reload());
  }

  /** A double click starts one run. */
  async once(work) {
    if (this.busy) return;
    this.busy = true;
    await work().finally(() => { this.busy = false; });
  }

  changed() {
    const { draft, find } = this;
    Object.assign(draft, { settings: typedSettings(find("settings")), engines: this.engines.chosen, pasted: this.pasted.value });
    drafts.save(draft);
    find("system").value = drafts.systemMode(draft);
    find("changed").textContent = Object.keys(draft.settings).join(", ") || "greedy";
    find("continue").hidden = !drafts.canContinue(draft);
    this.root.querySelector("[data-action=send]").textContent = draft.run && !drafts.composed(draft).length ? "Run again" : "Send";
  }

  draw() {
    const { draft, find } = this;
    const splice = (...change) => { draft.messages.splice(...change); this.draw(); };
    const scrolled = find("turns").scrollTop;
    find("turns").replaceChildren(...draft.messages.map((message, at) => this.editor.card(message, {
      insert: () => splice(at, 0, drafts.message(message.role === "user" && draft.messages[at - 1]?.role === "user" ? "assistant" : "user")),
      delete: () => splice(at, 1),
    })));
    find("turns").scrollTop = scrolled;
    find("composer").replaceChildren(this.editor.card(draft.composer));
    this.engines.choose(draft.engines);
    this.pasted.value = draft.pasted;
    find("pasted").open ||= Boolean(draft.pasted);
    this.drawChoices();
  }

  drawChoices() {
    const names = [...Object.keys(this.draft.answers), drafts.EACH_ITS_OWN];
    const options = names.map((name) => new Option(name, name, false, name === this.draft.picked));
    this.find("continue").querySelector("select").replaceChildren(...options);
    this.changed();
  }

  body() {
    const { draft } = this;
    // A pasted answer belongs to the turn that it was pasted for.
    const movedOn = drafts.composed(draft).length && draft.pasted === draft.sentPaste;
    const { samples, ...decoding } = readDecoding(this.find("settings"));
    return {
      messages: drafts.nextMessages(draft), decoding, samples, engines: draft.engines,
      pasted: movedOn ? "" : draft.pasted, parent_id: draft.run, notes: draft.notes,
    };
  }

  async send() {
    if (!(await this.editor.uploaded())) return;
    if (this.results.frame?.state === "running") throw new Error("The engines are still answering. Wait, or press Stop.");
    if (drafts.obstacle(this.draft)) throw new Error(drafts.obstacle(this.draft));
    const body = this.body();
    const { id } = await post("runs", body);
    this.follow(id);
    Object.assign(this.draft, { messages: body.messages, composer: drafts.message("user"), pasted: body.pasted, sentPaste: body.pasted, answers: {}, notes: [], asked: JSON.stringify(body.messages) });
    this.draw();
    this.find("turns").scrollTop = this.find("turns").scrollHeight;
    this.results.answers.scrollIntoView({ block: innerWidth > 860 ? "nearest" : "start" });
  }

  async reduce(backend) {
    const id = this.draft.run;
    const earlier = this.results.frame.reduction.run_id;
    await post(`runs/${id}/reduce?${new URLSearchParams({ backend })}`);
    this.reducing = { id, earlier };
    this.watchRun(id);
  }

  /** The tab that asked for a reduction moves on to its result, unless that would lose unsent turns. */
  async openReduced({ id, reduction }) {
    if (this.reducing?.id !== id || reduction.activity || reduction.run_id === this.reducing.earlier) return;
    this.reducing = null;
    if (!drafts.edited(this.draft)) await this.open(reduction.run_id);
  }

  async addTurn() {
    if (!(await this.editor.uploaded())) return;
    const { draft } = this;
    const turns = drafts.nextMessages(draft);
    const answered = !drafts.composed(draft).length && drafts.canContinue(draft);
    const next = answered ? drafts.pickedAnswer(draft) : drafts.message(turns.at(-1)?.role === "user" ? "assistant" : "user");
    Object.assign(draft, { messages: [...turns, next], composer: drafts.message("user"), answers: {} });
    this.draw();
    this.find("turns").querySelector(".cmp-turn:last-child textarea").focus();
  }

  async import() {
    const box = this.find("import");
    const { messages, decoding, samples, notes } = await (await request("compare/import", { method: "POST", body: box.firstElementChild.value })).json();
    this.clear();
    Object.assign(this.draft, { messages, notes });
    showDecoding(this.find("settings"), { ...decoding, samples });
    box.hidden = true;
    box.firstElementChild.value = ""; // it may hold a key
    this.draw();
    if (notes.length) this.results.clear(notes.join(" "));
  }

  /** What was sent is in the history. Turns that were not would be lost. */
  mayReplace() {
    return !drafts.edited(this.draft) || !this.draft.messages.length || confirm("Discard the turns that have not been sent?");
  }

  clear() {
    if (this.draft.borrowedSettings) restoreSettings(this.find("settings"), {});
    const engines = this.draft.engines?.filter((name) => this.engines.configured.some((engine) => engine.name === name));
    this.draft = { ...drafts.blank(this.draft.viewer), engines: engines?.length === this.draft.engines?.length ? engines ?? null : null };
    history.replaceState(null, "", this.address(null));
    this.results.clear();
    this.root.querySelector("[data-action=stop]").hidden = true;
    this.draw();
  }

  async open(id) {
    const { messages, decoding, samples, engines, pasted } = await (await request(`runs/${encodeURIComponent(id)}/draft`)).json();
    this.draft = { ...drafts.blank(this.draft.viewer), composer: this.draft.composer, messages, engines, pasted, sentPaste: pasted, asked: JSON.stringify(messages), borrowedSettings: true };
    showDecoding(this.find("settings"), { ...decoding, samples });
    this.follow(id);
    this.draw();
    if (innerWidth <= 860) this.results.answers.scrollIntoView();
  }

  follow(id) {
    this.draft.run = id;
    history.replaceState(null, "", this.address(id));
    this.results.clear("Opening the run…");
    this.watchRun(id);
  }

  address(id) {
    const url = new URL(location);
    url.searchParams[id ? "set" : "delete"]("run", id ?? undefined);
    return url;
  }

  async receive(frame) {
    const { draft } = this;
    if (frame?.id !== draft.run) return;
    const firstSettled = frame.state !== "running" && (this.results.frame?.state ?? "running") === "running";
    this.root.querySelector("[data-action=stop]").hidden = !["running", "diagnosing"].includes(frame.state);
    if (firstSettled) {
      const given = frame.columns.filter((column) => !column.inputs_only && (column.status === "ok" || column.text));
      given.sort((one, other) => (other.name === frame.reference) - (one.name === frame.reference));
      const chosen = draft.picked === drafts.EACH_ITS_OWN || draft.picked in draft.answers; // as after a reload
      draft.answers = Object.fromEntries(given.map(({ name, text }) => [name, text]));
      if (!chosen) draft.picked = given[0]?.name ?? null;
      this.drawChoices();
    }
    await this.results.show(frame);
    await this.openReduced(frame);
  }
}
