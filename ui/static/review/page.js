// The URL picks the view: ?desk=ID, ?results=ID, a history filter or ?new=1 to make a queue, or else the list.
import { keepDraft, keepFields } from "../drafts.js";
import { sentFilter, showLocalTimes, typedFilter } from "../history/filter.js";
import { complainer, onAction, request } from "../http.js";
import { Desk } from "./desk.js";
import { setUpDecisions } from "./lead.js";
import { setUpSettings } from "./settings.js";
import { _ } from "../words.js";

const NAME = "vlmdiff.reviewer";
const html = async (url) => (await request(url)).text();

export async function mount({ element }) {
  try {
    element.innerHTML = await html("review/frame");
  } catch (error) {
    element.textContent = error.message;
    return;
  }
  const complain = complainer(element);
  await show(element, complain).catch(complain);
}

async function show(element, complain) {
  const view = element.querySelector("[data-view]");
  const query = new URLSearchParams(location.search);
  const who = await identify(element, query.has("desk"));
  const queue = `review/queues/${encodeURIComponent(query.get("desk") ?? query.get("results"))}`;
  if (query.has("desk")) {
    view.innerHTML = await html(`${queue}/desk?${who}`);
    return new Desk(view, queue, who, complain).start();
  }
  view.textContent = _("Loading…");
  const making = query.has("new") || typedFilter().size;
  const url = query.has("results") ? `${queue}/results` : making ? `review/new?${sentFilter()}` : `review/queues?${who}`;
  view.innerHTML = await html(url).finally(() => view.replaceChildren());
  showLocalTimes(view);
  view.querySelector("[data-keeps-filter]")?.setAttribute("href", `./history?${typedFilter()}`);
  const form = view.querySelector("form");
  if (form) setUpSettings(form, queue, complain);
  onAction(view, {
    async deleteQueue() {
      if (!confirm(_("Delete this queue and all its votes? Its runs stay in History. This cannot be undone."))) return;
      await request(queue, { method: "DELETE" });
      location.assign("./review");
    },
  }, complain);
  if (query.has("results")) await setUpDecisions(view, queue, complain);
}

/** The query that names the reviewer. Only a server with no log-in sends the form that asks. */
async function identify(element, needed) {
  const form = element.querySelector("[data-form=name]");
  let name = form && (sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME));
  if (form && !name && needed) {
    form.hidden = false;
    keepFields(form, "reviewer");
    form.elements.reviewer.focus();
    await new Promise((resolve) => form.addEventListener("submit", (event) => resolve(event.preventDefault())));
    form.hidden = true;
    keepDraft("reviewer", undefined);
    localStorage.setItem(NAME, (name = form.elements.reviewer.value.trim()));
  }
  if (!name) return "";
  sessionStorage.setItem(NAME, name); // so that another tab can be someone else
  const signed = element.querySelector("[data-signed]");
  signed.hidden = false;
  signed.querySelector("bdi").textContent = name;
  signed.querySelector("button").addEventListener("click", () => {
    for (const storage of [sessionStorage, localStorage]) storage.removeItem(NAME);
    location.reload();
  });
  return String(new URLSearchParams({ as: name }));
}
