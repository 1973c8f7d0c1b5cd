// URLs are relative, so that the app works under a sub-path.
import { quotaHeaders } from "./gpu_quota.js";
import { _ } from "./words.js";

/** fetch that throws the server's own message. A `json` option is sent as a POST body. */
export async function request(url, { json, ...options } = {}) {
  if (json !== undefined) {
    options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(json), ...options };
  }
  if (options.method === "POST") options.headers = { ...(await quotaHeaders()), ...options.headers };
  let response;
  try {
    response = await fetch(url, options);
  } catch {
    throw new Error(_("vlmdiff cannot be reached. Check that it is running, then try again."));
  }
  if (!response.ok) {
    const said = await response.json().catch(() => ({}));
    throw new Error(said.translated ?? said.error ?? _("The server answered HTTP {status}.", { status: response.status }));
  }
  return response;
}

/** Call `actions[name](target, event)` on a click of anything in `root` with data-action="name". */
export function onAction(root, actions, onError) {
  root.addEventListener("click", async (event) => {
    const target = event.target.closest("[data-action]");
    try {
      await actions[target?.dataset.action]?.(target, event);
    } catch (error) {
      onError(error);
    }
  });
}
