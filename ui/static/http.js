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
  if (response.status === 401 || response.headers.has("x-log-in")) {
    throw Object.assign(new Error(_("You are not logged in, or your log-in has ended.")), { logIn: logInUrl(response) });
  }
  if (!response.ok) {
    const said = await response.json().catch(() => ({}));
    throw new Error(said.translated ?? said.error ?? _("The server answered HTTP {status}.", { status: response.status }));
  }
  return response;
}

/** A proxy asks for its log-in when the page is loaded again. */
function logInUrl(response) {
  const then = location.pathname.split("/").at(-1) + location.search;
  return response.headers.has("x-log-in") ? `${response.headers.get("x-log-in")}?${new URLSearchParams({ then })}` : `./${then}`;
}

/** A function that shows an error in `root`, or clears it when given none. */
export function complainer(root) {
  const problem = root.querySelector("[data-problem]");
  return (error) => {
    if (error && problem.firstChild?.data === error.message) return; // a retry must not take the link away
    problem.replaceChildren(error?.message ?? "");
    if (error?.logIn) problem.append(" ", Object.assign(document.createElement("a"), { href: error.logIn, textContent: _("Log in again") }));
    problem.hidden = !error;
  };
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
