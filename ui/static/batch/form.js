// Choosing files and sending them. After a refusal, everything chosen and typed is still there.
import { keepDraft, keepFields } from "../drafts.js";
import { quotaHeaders } from "../gpu_quota.js";
import { complainer, onAction, request } from "../http.js";
import { _ } from "../words.js";

const IMAGE = /\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif|hei[cf])$/i;
const CASES = /\.(jsonl?|ndjson|[ct]sv|xls[xm]|parquet)$/i;
const ROLES = ["prompt", "image", "options", "expected", "system", "id", "other"];
const UNASKED_MEGABYTES = 50; // a preview uploads the files, so for more it waits to be asked

export function setUpForm(form) {
  const [drop, chosen, sending, previewed] = ["drop", "chosen", "sending", "preview"].map((name) => form.querySelector(`[data-${name}]`));
  const complain = complainer(form);
  keepFields(form, "batch");
  const files = new Map();
  const roles = new Map(); // of the columns that the person has named
  const megabytes = () => [...files.values()].reduce((sum, file) => sum + file.size, 0) / 1e6;

  function add(entries) {
    for (const [path, file] of entries) files.set(path, file);
    if (!files.size || entries.some(([path]) => CASES.test(path))) roles.clear();
    const others = [...files.keys()].filter((path) => !IMAGE.test(path));
    const images = files.size - others.length;
    const listed = [...others.slice(0, 3), others.length > 3 && _("{count} other files", { count: others.length - 3 }), images && (images > 1 ? _("{count} images", { count: images }) : _("1 image"))];
    chosen.textContent = files.size ? `${listed.filter(Boolean).join(", ")} (${Math.max(megabytes(), 0.1).toFixed(1)} MB)` : "";
    form.querySelector("[data-action=clear]").hidden = !files.size;
    previewSoon();
  }

  let [previews, previewTimer] = [0];
  function previewSoon() {
    previews++;
    clearTimeout(previewTimer);
    const large = megabytes() > UNASKED_MEGABYTES;
    form.querySelector("[data-action=preview]").hidden = !large;
    if (files.size && !large) previewTimer = setTimeout(preview, 400);
    else previewed.replaceChildren();
  }

  async function preview() {
    const mine = ++previews;
    const say = (text) => previewed.replaceChildren(Object.assign(document.createElement("p"), { className: "vd-note", textContent: text }));
    if (!previewed.children.length) say(_("Reading the cases…"));
    try {
      const html = await (await request("batch/preview", { method: "POST", body: body() })).text();
      if (mine === previews) previewed.innerHTML = html;
    } catch (error) {
      if (mine === previews) say(error.message);
    }
  }

  /** Only images and options can be several columns. Any other role is taken from the column that had it. */
  function giveRole({ dataset: { column }, value: role }) {
    for (const { dataset: other } of previewed.querySelectorAll("[data-column]")) {
      if (other.role === role && role !== "other") roles.set(other.column, ["image", "options"].includes(role) ? role : "other");
    }
    if (ROLES.includes(role)) roles.set(column, role);
    else roles.delete(column);
    preview();
  }

  function body(submitter) {
    const data = new FormData(form, submitter);
    if (!data.has("backend")) throw new Error(_("Pick at least one backend."));
    if (data.has("builtin")) return data;
    const most = Number(form.dataset.megabytes);
    if (megabytes() > most) throw new Error(_("The files are {size} MB; the limit is {most} (limits.upload_megabytes). Use vlmdiff check for more.", { size: megabytes().toFixed(1), most }));
    for (const [column, role] of roles) data.append("map", `${role}=${column}`);
    for (const [path, file] of files) data.append("file", file, path);
    return data;
  }

  onAction(form, {
    pick: (button) => form.querySelector(`[data-picker=${button.dataset.input}]`).click(),
    clear: () => (files.clear(), add([])),
    preview,
  }, complain);
  form.addEventListener("input", ({ target }) => ["prompt", "system", "encoding"].includes(target.name) && previewSoon());
  form.addEventListener("change", ({ target }) => {
    if (target.dataset.column) return giveRole(target);
    if (!target.dataset.picker) return;
    add([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  });
  for (const name of ["dragover", "dragleave", "drop"]) {
    form.addEventListener(name, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      drop.classList.toggle("bt-over", name === "dragover");
      if (name === "drop") dropped(event.dataTransfer).then(add, complain);
    });
  }
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const buttons = form.querySelectorAll("button");
    complain();
    try {
      const data = body(event.submitter);
      clearTimeout(previewTimer);
      for (const button of buttons) button.disabled = true;
      const id = await send(data, (text) => (sending.textContent = text));
      keepDraft("batch", undefined);
      location.assign(`./batch?id=${id}`);
    } catch (error) {
      complain(error);
    }
    sending.textContent = "";
    for (const button of buttons) button.disabled = false;
  });
}

async function dropped(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => (item.webkitGetAsEntry() ? within(item.webkitGetAsEntry()) : [[item.getAsFile().name, item.getAsFile()]]));
  return (await Promise.all(found)).flat();
}

async function within(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((...settle) => reader.readEntries(...settle))).length; ) found.push(...some.map(within));
  return (await Promise.all(found)).flat();
}

/** With XMLHttpRequest, because fetch tells nothing of an upload's progress. */
async function send(data, say) {
  const headers = await quotaHeaders();
  return new Promise((resolve, reject) => {
    const post = new XMLHttpRequest();
    post.open("POST", "batch/new");
    for (const header of Object.entries(headers)) post.setRequestHeader(...header);
    post.responseType = "json";
    post.upload.onprogress = ({ loaded, total }) => say(loaded < total ? _("Uploading: {percent}%", { percent: Math.floor((100 * loaded) / total) }) : _("Reading the cases…"));
    post.onload = () => (post.response?.id ? resolve(post.response.id) : reject(new Error(post.response?.translated ?? post.response?.error ?? _("The server answered HTTP {status}.", { status: post.status }))));
    post.onerror = () => reject(new Error(_("The upload did not go through. If you changed a file after choosing it, add it again; otherwise check that vlmdiff is running.")));
    post.send(data);
  });
}
