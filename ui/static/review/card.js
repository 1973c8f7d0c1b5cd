// One run on the desk. Its elements hold the draft: pressed tags, the note and the correction.
import { draftOf } from "../drafts.js";
import { fit, openAfter } from "./boxes.js";
import { placesOf, scrollToPlace, textBefore } from "./differences.js";
import { reload, retryImages } from "./images.js";

export class Card {
  constructor({ token, html }) {
    this.token = token;
    // Made in the page's own document, so that its images load while the run before is judged.
    this.element = document.createRange().createContextualFragment(html).firstElementChild;
    this.answers = [...this.element.querySelectorAll("[data-place]")];
    [this.note, this.correction] = this.element.querySelectorAll("textarea");
    this.element.addEventListener("focusin", (event) => this.#mark(event.target.closest("[data-place]")));
    this.element.addEventListener("input", ({ target }) => {
      if (!this.correction.value) this.#startedFrom = null;
      this.#widen();
      fit(target);
    });
    this.images = this.element.querySelector(".review-images");
    retryImages(this.element);
    this.#startedFrom = JSON.parse(this.correction.dataset.startedFrom);
    this.was = this.ballot(); // What the server has, so that it can keep what another tab writes meanwhile.
    this.#restore(draftOf(token));
  }

  #startedFrom;
  #difference = -1;

  #restore(draft) {
    if (!draft) return;
    [this.note.value, this.correction.value] = [draft.note, draft.correction];
    [this.#startedFrom, this.was] = [draft.started_from ?? null, draft.was ?? this.was];
    this.answers.forEach((answer, place) => {
      for (const button of answer.querySelectorAll("[aria-pressed]")) button.ariaPressed = String(Boolean(draft.flaws[place]?.includes(button.value)));
    });
  }

  /** Once it is on the screen. Long answers open where they first differ. */
  appear() {
    const conversation = this.element.querySelector(".review-conversation");
    conversation.scrollTop = conversation.scrollHeight;
    const long = this.#words.some((words) => words.scrollHeight > words.clientHeight);
    this.element.querySelector("[data-action=difference]").hidden = !long || !placesOf(this.#words).length;
    this.#difference = -1;
    if (long) this.nextDifference();
    fit(this.note);
    this.#openCorrection();
    this.element.querySelectorAll("img").forEach(reload);
    if (this.images) this.#watchImages.observe(this.images);
  }

  #watchImages = new ResizeObserver(() => {
    this.element.querySelector("[data-scrolls]").hidden = this.images.scrollHeight <= this.images.clientHeight + 1;
  });

  get #words() {
    return this.answers.map((answer) => answer.querySelector("[data-words]"));
  }

  nextDifference() {
    const places = placesOf(this.#words);
    if (!places.length) return;
    this.#difference = (this.#difference + 1) % places.length;
    scrollToPlace(this.#words, places[this.#difference]);
    this.element.querySelector("[data-difference]").textContent = `${this.#difference + 1}/${places.length}`;
  }

  get current() {
    return this.answers.find((answer) => answer.ariaCurrent);
  }

  #mark(chosen) {
    if (chosen) for (const answer of this.answers) answer.ariaCurrent = answer === chosen ? "true" : null;
  }

  /** Focus goes to the answer's text, so that the up and down keys scroll it. */
  move(step) {
    const next = this.answers.at((this.answers.indexOf(this.current) + step) % this.answers.length);
    this.#mark(next);
    next.querySelector("[data-words]").focus();
  }

  /** Most corrections are small, so one starts as a copy of an answer. What has been written is never replaced. */
  correct(answer) {
    this.#mark(answer);
    if (!this.#corrected) {
      this.#startedFrom = this.answers.indexOf(answer);
      this.correction.value = this.#original;
      this.#openCorrection();
    }
    this.correction.focus({ preventScroll: true });
    this.correction.scrollIntoView({ block: "nearest" });
  }

  get #original() {
    return this.#words[this.#startedFrom]?.textContent ?? "";
  }

  /** A copy that is left unchanged is no correction. */
  get #corrected() {
    return this.correction.value === this.#original ? "" : this.correction.value;
  }

  /** Once it holds more than a few words, the correction takes the whole width. */
  #widen() {
    if (/\n|.{80}/.test(this.correction.value)) this.correction.closest(".review-writing").classList.add("review-correcting");
  }

  /** A copy opens at the difference that the answers show, and a correction at its first change. */
  #openCorrection() {
    const [{ value }, original] = [this.correction, this.#original];
    this.#widen();
    const place = placesOf(this.#words)[Math.max(this.#difference, 0)];
    let same = 0;
    while (same < value.length && value[same] === original[same]) same++;
    const isCopy = value && !this.#corrected && place !== undefined;
    openAfter(this.correction, isCopy ? textBefore(this.#words[this.#startedFrom], place) : value.slice(0, same));
  }

  ballot(decision = {}) {
    const pressed = (answer) => [...answer.querySelectorAll("[aria-pressed=true]")].map((button) => button.value);
    const flaws = this.answers.map((answer, place) => [place, pressed(answer)]).filter(([, each]) => each.length);
    const correction = { correction: this.#corrected, started_from: this.#corrected ? this.#startedFrom : null };
    return { ...decision, flaws: Object.fromEntries(flaws), note: this.note.value, ...correction };
  }
}
