// The reviewer's screen. It moves on only once the server has the vote, and the next run is already here.
import { draftOf, keepDraft } from "../drafts.js";
import { onAction, request } from "../http.js";
import { Card } from "./card.js";
import { reload } from "./images.js";
import { SCROLLING, keyOf, pressFor } from "./keys.js";
import { Zoom } from "./zoom.js";
import { _ } from "../words.js";

const TICK = 5_000;
const KEEP_ALIVE = 20_000; // well within the time for which the server keeps the runs of a page that closed
const DOUBLE_PRESS = 500;
const IDLE = 600_000; // with no key or click for this long, the runs are let go to others

export class Desk {
  cards = [];
  #sending = Promise.resolve();
  #deciding = false;
  #active = Date.now();
  #refilled = 0;
  #draftTimer;
  #draftFailed = false;
  #pressed = 0;

  constructor(root, queue, who, complain) {
    Object.assign(this, { root, queue, who, complain });
    this.zoom = new Zoom(this.part("zoom"));
  }

  part(name) {
    return this.root.querySelector(`[data-${name}]`);
  }

  get card() {
    return this.cards[0];
  }

  async start() {
    onAction(this.root, this.#actions(), this.complain);
    this.root.addEventListener("input", () => this.#saveSoon());
    addEventListener("keydown", (event) => this.#onKey(event));
    for (const kind of ["keydown", "pointerdown", "wheel"]) addEventListener(kind, () => { this.#active = Date.now(); });
    addEventListener("pagehide", () => this.#leave());
    addEventListener("pageshow", (event) => event.persisted && this.#refill());
    setInterval(() => this.#tick(), TICK);
    await this.#refill();
  }

  #actions() {
    const images = () => [...this.card.element.querySelectorAll("img")];
    return {
      best: (button, event) => this.#decide(event, { choice: "best", best: Number(button.value) }, _("answer {number}", { number: Number(button.value) + 1 })),
      tie: (button, event) => this.#decide(event, { choice: "tie" }, _("a tie")),
      allBad: (button, event) => this.#decide(event, { choice: "all_bad" }, _("all bad")),
      skip: (button, event) => this.#decide(event, { choice: "skip" }, _("skipped")),
      flaw: (button) => {
        button.ariaPressed = String(button.ariaPressed !== "true");
        this.#saveSoon(0);
      },
      correct: (button) => this.card.correct(button.closest("[data-place]")),
      undo: (button, event) => event.detail > 1 || this.#undo(),
      unskip: async () => {
        await this.#send(`${this.queue}/skips`, { method: "DELETE" });
        await this.#refill();
      },
      difference: () => this.card.nextDifference(),
      reveal: async () => {
        this.part("reveal").innerHTML = await (await this.#send(`${this.queue}/reveal`, { method: "POST" })).text();
        this.part("reveal").showModal();
      },
      zoom: async (button) => {
        const image = button.querySelector("img");
        reload(image);
        if (!image.naturalWidth) await image.decode().catch(() => {}); // a failure is shown in its place
        if (image.naturalWidth && image.isConnected) this.zoom.open(images().filter((each) => each.naturalWidth), image);
      },
      zoomIn: () => this.zoom.by(1),
      zoomOut: () => this.zoom.by(-1),
      zoomNext: () => this.zoom.next(),
      close: (button) => button.closest("dialog").close(),
    };
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.target.matches("textarea, input")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    const press = pressFor(keyOf(event), this);
    if (!press) return;
    event.preventDefault();
    if (!event.repeat || this.zoom.dialog.open || keyOf(event) in SCROLLING) press(); // a key held down must not vote on unseen runs
  }

  /** One request at a time, so that the server sees them in the order made. */
  #send(url, options) {
    return this.#inTurn(() => request(`${url}?${this.who}`, options));
  }

  #inTurn(work) {
    const sent = this.#sending.then(work);
    this.#sending = sent.catch(() => {});
    return sent;
  }

  /** The draft stays in this tab until the server has it, and each tick sends it again. */
  async #save(card, decision) {
    clearTimeout(this.#draftTimer);
    const sent = card.ballot();
    await this.#inTurn(async () => {
      await request(`review/tasks/${card.token}?${this.who}`, { method: "PUT", json: { ...sent, ...decision, was: card.was } });
      card.was = sent;
    });
    const saved = decision || JSON.stringify(sent) === JSON.stringify(card.ballot());
    keepDraft(card.token, saved ? undefined : card.ballot({ was: card.was }));
  }

  async #saveDraft(card) {
    try {
      await this.#save(card);
    } catch (error) {
      this.#draftFailed = true;
      return this.complain(error);
    }
    if (this.#draftFailed) this.complain(null);
    this.#draftFailed = false;
  }

  #saveSoon(delay = 400) {
    const { card } = this;
    clearTimeout(this.#draftTimer);
    keepDraft(card.token, card.ballot({ was: card.was }));
    this.#draftTimer = setTimeout(() => this.#saveDraft(card), delay);
  }

  /** While one change is on its way, keys meant for the run on the screen must not land on the next. */
  async #change(work, said) {
    if (this.#deciding) return;
    this.#deciding = true;
    this.part("status").textContent = _("Saving…");
    try {
      await work();
      this.part("status").textContent = said;
    } catch (error) {
      this.part("status").textContent = _("Not saved");
      throw error;
    } finally {
      this.#deciding = false;
    }
    this.complain(null);
    this.#show();
    await this.#refill();
  }

  #decide(event, decision, words) {
    const { card } = this;
    if (event.detail > 1 || event.target.closest("[aria-disabled]")) return;
    this.#pressed = Date.now();
    return this.#change(async () => {
      await this.#save(card, decision);
      this.cards = this.cards.filter((each) => each !== card);
    }, _("Saved: {vote}", { vote: words }));
  }

  #undo() {
    return this.#change(async () => {
      if (this.card && draftOf(this.card.token)) await this.#save(this.card);
      const again = await (await this.#send(`${this.queue}/undo`, { method: "POST" })).json();
      this.cards = [new Card(again), ...this.cards.filter((card) => card.token !== again.token)];
    }, _("Undone"));
  }

  async #refill() {
    this.#refilled = Date.now();
    const tokens = this.cards.map((card) => card.token);
    const hand = await (await this.#send(`${this.queue}/hand`, { json: { tokens } })).json();
    const kept = this.cards.filter((card) => card === this.card || hand.tokens.includes(card.token));
    const fresh = hand.cards.filter(({ token }) => !kept.some((card) => card.token === token));
    this.cards = [...kept, ...fresh.map((dealt) => new Card(dealt))];
    this.part("voted").textContent = hand.voted.toLocaleString();
    Object.assign(this.part("progress"), { max: hand.voted + hand.left + hand.skipped || 1, value: hand.voted });
    this.part("left").textContent = hand.left.toLocaleString();
    this.part("skip-count").textContent = hand.skipped.toLocaleString();
    this.part("held").textContent = hand.held_by_others === 1 ? _("run") : _("{count} runs", { count: hand.held_by_others });
    this.#show();
    const empty = !this.card && !hand.tokens.length;
    this.part("waiting").hidden = !empty || !hand.held_by_others;
    this.part("finished").hidden = !empty || hand.held_by_others > 0 || hand.skipped > 0;
    this.part("skipped").hidden = !empty || !hand.skipped;
  }

  #show() {
    const table = this.part("table");
    if (this.card && table.firstElementChild === this.card.element) return;
    table.replaceChildren(this.card?.element ?? "");
    if (!this.card) return;
    for (const name of ["waiting", "finished", "skipped"]) this.part(name).hidden = true;
    this.card.appear();
    if (draftOf(this.card.token)) this.#saveDraft(this.card); // before it is edited, or it would pass for another tab's
    this.#holdVotes(this.#pressed + DOUBLE_PRESS - Date.now());
    if (table.getBoundingClientRect().top < 0) table.scrollIntoView();
  }

  /** The second half of a double click, tap or key press must not vote on a run that nobody has read. */
  #holdVotes(milliseconds) {
    if (milliseconds <= 0) return;
    const buttons = this.card.element.querySelectorAll("[data-votes]");
    for (const button of buttons) button.ariaDisabled = "true";
    setTimeout(() => buttons.forEach((button) => (button.ariaDisabled = null)), milliseconds);
  }

  #tick() {
    if (this.card && draftOf(this.card.token) && !this.#deciding) this.#saveDraft(this.card);
    const due = Date.now() - this.#refilled >= (this.part("waiting").hidden ? KEEP_ALIVE : TICK / 2);
    if (due && !this.#deciding && Date.now() - this.#active < IDLE) this.#refill().catch(this.complain);
  }

  #leave() {
    const sendOnLeave = (url, options) => request(`${url}?${this.who}`, { ...options, keepalive: true }).catch(() => {});
    if (this.card && draftOf(this.card.token)) sendOnLeave(`review/tasks/${this.card.token}`, { method: "PUT", json: this.card.ballot({ was: this.card.was }) });
    sendOnLeave(`${this.queue}/hand`, { method: "DELETE" });
  }
}
