// The decoding form. The server checks every value and names the one that is wrong.

const ESCAPES = { n: "\n", r: "\r", t: "\t", "\\": "\\" };
const escaped = (text) => text.replace(/[\n\r\t\\]/g, (sign) => `\\${Object.keys(ESCAPES).find((key) => ESCAPES[key] === sign)}`);
const unescaped = (line) => line.replace(/\\([nrt\\])/g, (_, key) => ESCAPES[key]);

const CODECS = {
  stop: [(text) => text.split("\n").filter(Boolean).map(unescaped), (stops) => stops.map(escaped).join("\n")],
  stop_token_ids: [(text) => text.split(/[\s,;[\]]+/).filter(Boolean), (ids) => ids.join(", ")],
  json_schema: asJson("The JSON schema"),
  ...Object.fromEntries(["tools", "chat_template_kwargs", "mm_processor_kwargs", "logit_bias"].map((name) => [name, asJson(name)])),
  tool_choice: [
    (text) => (text.trim().startsWith("{") ? asJson("tool_choice")[0](text) : text.trim()),
    (choice) => (typeof choice === "string" ? choice : JSON.stringify(choice)),
  ],
};

function asJson(what) {
  const read = (text) => {
    try {
      return text.trim() ? JSON.parse(text) : undefined;
    } catch (error) {
      throw new Error(`${what} is not valid JSON: ${error.message}`);
    }
  };
  return [read, (value) => (value ? JSON.stringify(value) : "")];
}

const fields = (form) => [...form.querySelectorAll("[name]")];
const typed = (field) => (field.type === "checkbox" ? field.checked : field.value);
const initial = (field) => (field.type === "checkbox" ? field.defaultChecked : field.defaultValue);

/** The form's own text by name, for the fields that are not at their default. */
export function typedSettings(form) {
  return Object.fromEntries(fields(form).filter((field) => typed(field) !== initial(field)).map((field) => [field.name, typed(field)]));
}

export function restoreSettings(form, values) {
  for (const field of fields(form)) field[field.type === "checkbox" ? "checked" : "value"] = values[field.name] ?? initial(field);
}

export function readDecoding(form) {
  const given = Object.entries(typedSettings(form)).filter(([, value]) => value !== "");
  return Object.fromEntries(given.map(([name, value]) => [name, CODECS[name] ? CODECS[name][0](value) : value]));
}

export function showDecoding(form, decoding) {
  const shown = Object.entries(decoding).map(([name, value]) => [name, CODECS[name] ? CODECS[name][1](value) : value]);
  restoreSettings(form, Object.fromEntries(shown));
}
