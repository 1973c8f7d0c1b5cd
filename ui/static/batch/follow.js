// One batch: its progress, its summary, and the cases that the URL selects.
import { keepFields, restoreFields } from "../drafts.js";
import { complainer, onAction, request } from "../http.js";
import { setUpGrid } from "./grid.js";
import { fill, html, pause } from "./parts.js";
import { setUpSettling } from "./settling.js";
import { _ } from "../words.js";

const SELECTION = ["backend", "outcome", "match", "group", "band", "cause", "only", "page", "case"];

export function follow(element, id) {
  const [progress, summary, cases] = ["progress", "summary", "cases"].map((name) => element.querySelector(`[data-${name}]`));
  const complain = complainer(element);
  const selection = () => new URLSearchParams([...new URLSearchParams(location.search)].filter(([key]) => SELECTION.includes(key)));
  let [summarised, summaryDue, polls, loads] = [null, 0, 0, 0];
  const markCase = setUpGrid(cases, () => showCases(false));
  setUpSettling(cases, id, redraw, complain);
  keepFields(summary, `scoring.${id}`);

  async function showSummary() {
    if (fill(summary, await html(`batch/${id}/summary`))) restoreFields(summary, `scoring.${id}`);
  }

  async function redraw() {
    await showCases(false);
    await showSummary();
  }

  async function scoreAgain(button) {
    const [tolerance, extractor] = ["tolerance", "extractor"].map((name) => summary.querySelector(`[name=${name}]`).value);
    button.disabled = true;
    try {
      await request(`batch/${id}/score`, { json: { tolerance, extractor } });
      complain();
    } finally {
      button.disabled = false;
      await redraw();
    }
  }

  async function showCases(scroll) {
    const mine = ++loads;
    try {
      const content = await html(`batch/${id}/cases?${selection()}`);
      if (mine === loads) fill(cases, content);
    } catch (error) {
      fill(cases, "");
      cases.textContent = error.message;
    }
    if (!markCase(scroll) && scroll) cases.scrollIntoView({ block: "start" });
  }

  async function refresh() {
    const { html: head, under_way: underWay, stamp } = await (await request(`batch/${id}/progress`)).json();
    fill(progress, head);
    const choosing = document.activeElement.matches("select");
    if (stamp !== summarised && (!underWay || (Date.now() >= summaryDue && !choosing))) {
      const began = Date.now();
      await showSummary();
      await showCases(summarised === null && selection().size > 0);
      summarised = stamp;
      summaryDue = Date.now() + Math.max(1500, 10 * (Date.now() - began)); // a long batch's takes a while
    }
    return underWay;
  }

  async function poll() {
    const mine = ++polls;
    for (let underWay = true; underWay && mine === polls; await pause(document.hidden ? 10 : 1)) {
      try {
        underWay = await refresh();
        complain();
      } catch (error) {
        complain(error);
      }
    }
  }

  const change = (path) => async (button) => {
    button.disabled = true;
    try {
      await request(`batch/${id}/${path}`, { method: "POST" });
    } finally {
      button.disabled = false;
    }
    summarised = "";
    poll();
  };

  async function remove() {
    const added = await (await request(`batch/${id}/additions`)).json();
    const lost = Object.values(added).some(Boolean) ? _("That also deletes what people added to them. Notes: {notes}. Tags: {tags}. Votes: {votes}.", added) : "";
    if (!confirm(`${_("Delete this batch, with all its runs? This cannot be undone.")} ${lost}`.trim())) return;
    await request(`batch/${id}`, { method: "DELETE" });
    location.assign("./batch");
  }

  onAction(element, { cancel: change("cancel"), resume: change("resume"), retry: change("resume?retry_errors=true"), score: scoreAgain, delete: remove }, complain);
  element.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-go]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    history.pushState(null, "", link.href);
    showCases(true);
  });
  element.addEventListener("change", ({ target }) => {
    if (target.matches("[data-against]") && target.value) location.assign(`./batch?id=${id}&against=${target.value}`);
  });
  addEventListener("popstate", () => showCases(false));
  poll();
}
