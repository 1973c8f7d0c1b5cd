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
