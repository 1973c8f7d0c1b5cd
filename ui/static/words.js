const words = JSON.parse(document.getElementById("vd-words")?.textContent ?? "{}");

/** `_("English with {name}", { name })` in the page's language. See docs/languages.md. */
export function _(english, values = {}) {
  return (words[english] ?? english).replace(/\{(\w+)\}/g, (whole, name) => values[name] ?? whole);
}
