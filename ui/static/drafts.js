// What has been typed and is not yet on the server. It outlasts a reload and a log-in, in this tab.
const inMemory = new Map(); // a frame may not use storage, and storage can be full

export function keepDraft(name, value) {
  inMemory.set(name, value);
  try {
    if (value === undefined) sessionStorage.removeItem(`vlmdiff.draft.${name}`);
    else sessionStorage.setItem(`vlmdiff.draft.${name}`, JSON.stringify(value));
  } catch {}
}

export function draftOf(name) {
  try {
    return inMemory.get(name) ?? JSON.parse(sessionStorage.getItem(`vlmdiff.draft.${name}`));
  } catch {
    return null;
  }
}

const isTicked = (field) => ["checkbox", "radio"].includes(field.type);
const keyOf = (field) => (field.type === "checkbox" ? `${field.name}=${field.value}` : field.name);

/** Keep the named fields in `root` that the person changes, as one draft. `keepDraft(name, undefined)` drops it. */
export function keepFields(root, name) {
  root.addEventListener("input", ({ target: field }) => {
    if (field.name) keepDraft(name, { ...draftOf(name), [keyOf(field)]: field.type === "checkbox" ? field.checked : field.value });
  });
  restoreFields(root, name);
}

/** A field that gets its draft back is unfolded, so that nothing is sent unseen. */
export function restoreFields(root, name) {
  for (const field of root.querySelectorAll("[name]")) {
    const kept = draftOf(name)?.[keyOf(field)];
    if (kept === undefined) continue;
    if (isTicked(field)) field.checked = kept === true || kept === field.value;
    else field.value = kept;
    field.closest("details")?.setAttribute("open", "");
  }
}
