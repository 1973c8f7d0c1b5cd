// One message as an editable card. A card changes its message in place and never trims or rewrites text.
import { request } from "../http.js";

export const textPart = (text = "") => ({ type: "text", text });
export const partsOf = (message) => (typeof message.content === "string" ? [textPart(message.content)] : message.content);
export const textOf = (message) => partsOf(message).map((part) => part.text ?? "").join("");

/** What a message holds outside its content, which is sent as it was imported. */
const besideContent = ({ name, reasoning, tool_calls: calls = [], tool_call_id: answers }) => [
  name && `Name: ${name}`, reasoning && `Reasoning: ${reasoning}`, answers && `Result of the call ${answers}`,
  ...calls.map((call) => `Calls ${call.name}(${call.arguments})`),
].filter(Boolean).join("\n");

export const askFor = ({ name }) => `vlmdiff never fetches a URL or opens a path. Attach the file ${name ? `${name} ` : ""}itself, with + Image on its turn.`;

export class Editor {
  /** `changed()` follows every edit; `failed(error)` every refused upload. */
  constructor(root, changed, failed) {
    Object.assign(this, { root, changed, failed, uploading: Promise.resolve(), refused: 0 });
  }

  /** Without `turn`, which has `insert()` and `delete()`, the card is the composer. */
  card(message, turn) {
    const card = this.#copy("turn");
    const find = (selector) => card.querySelector(selector);
    const setParts = (parts) => {
      const lone = parts.length === 1 && parts[0].type === "text";
      message.content = lone && find("[data-string]").checked ? parts[0].text : parts;
      message.by_column = {};
      find("[data-own]").textContent = "";
      this.changed();
    };
    const draw = () => {
      const parts = partsOf(message);
      const rebuild = (change) => { change(parts); setParts(parts); draw(); };
      find("[data-string]").checked = typeof message.content === "string";
      find("[data-string]").disabled = parts.length !== 1 || parts[0].type !== "text";
      find("[data-parts]").replaceChildren(...parts.map((part, at) => this.#part(part, at, !turn, () => setParts(parts), rebuild)));
    };
    const add = (part) => {
      const parts = partsOf(message);
      const wanted = part.type !== "text" ? parts.findIndex((one) => one.type === "wanted") : -1;
      // An image goes above a text box that is still empty, so that typing carries on after it.
      const place = part.type !== "text" && parts.at(-1)?.text === "" ? -1 : parts.length;
      if (wanted < 0) parts.splice(place, 0, part);
      else parts[wanted] = part.type === "image" ? { ...part, detail: parts[wanted].detail } : part;
      setParts(parts);
      draw();
    };
    const addFiles = (files) => [...files].forEach((file) => this.#upload(file, add));

    find("[data-head]").hidden = !turn;
    find("select").value = message.role;
    find("select").onchange = (event) => { message.role = event.target.value; this.changed(); };
    find("[data-own]").textContent = Object.keys(message.by_column ?? {}).length ? "each engine's own" : "";
    find("[data-beside]").textContent = besideContent(message);
    find("[data-beside]").hidden = !besideContent(message);
    find("[data-string]").onchange = () => setParts(partsOf(message));
    find("[data-do=insert]").onclick = turn?.insert;
    find("[data-do=delete]").onclick = turn?.delete;
    find("[data-do=text]").onclick = () => { add(textPart()); find(".cmp-part:last-child textarea").focus(); };
    find("[data-do=image]").onclick = () => find("[type=file]").click();
    find("[type=file]").onchange = (event) => { addFiles(event.target.files); event.target.value = ""; };
    card.onpaste = (event) => {
      // A spreadsheet puts a picture of the cells on the clipboard beside their text.
      if (event.clipboardData.files.length && !event.clipboardData.types.includes("text/rtf")) {
        event.preventDefault();
        addFiles(event.clipboardData.files);
      }
    };
    card.ondragover = () => card.classList.add("dropping");
    card.ondragleave = card.ondrop = () => card.classList.remove("dropping");
    card.addFiles = addFiles;
    draw();
    return card;
  }

  #part(part, at, composing, typed, rebuild) {
    const row = this.#copy("part");
    const [box, image, about] = ["textarea", "img", "[data-about]"].map((selector) => row.querySelector(selector));
    if (part.type === "text") {
      image.remove();
      about.remove();
      box.value = part.text;
      box.placeholder = composing ? "Write a message. Drop or paste images here." : "";
      box.ariaLabel = composing ? "Message" : "Text";
      box.oninput = () => { part.text = box.value; typed(); };
    } else if (part.type === "wanted") {
      box.remove();
      image.remove();
      Object.assign(about, { className: "vd-error vd-grow", textContent: askFor(part) });
    } else {
      box.remove();
      image.src = `images/${part.sha256}?side=280`;
      image.alt = part.name || "image";
      about.textContent = [
        part.name, `${part.width}×${part.height}`, part.orientation > 1 && "rotated by EXIF",
        part.frames && `${part.frames} frames at ${Number(part.fps.toFixed(2))} a second`,
        part.transparent && "transparent", part.original && "converted from HEIC",
      ].filter(Boolean).join(" · ");
    }
    row.querySelector("[data-do=up]").disabled = at === 0;
    row.querySelector("[data-do=up]").onclick = () => rebuild((parts) => parts.splice(at - 1, 0, ...parts.splice(at, 1)));
    row.querySelector("[data-do=remove]").onclick = () =>
      rebuild((parts) => parts.splice(at, 1, ...(parts.length === 1 ? [textPart()] : [])));
    return row;
  }

  /** Wait for the images on their way. False if one of them is refused. */
  async uploaded() {
    const before = this.refused;
    await this.uploading;
    return this.refused === before;
  }

  /** One at a time, so that images keep the order they were given in. */
  #upload(file, add) {
    this.uploading = this.uploading.then(async () => {
      try {
        add(await (await request(`images?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file })).json());
      } catch (error) {
        this.refused += 1;
        this.failed(error);
      }
    });
  }

  #copy(name) {
    return this.root.querySelector(`template[data-${name}]`).content.firstElementChild.cloneNode(true);
  }
}
