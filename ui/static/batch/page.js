// The URL says what is shown: no id for the form and the list, an id for one batch, two for a comparison.
import { complainer } from "../http.js";
import { follow } from "./follow.js";
import { setUpForm } from "./form.js";
import { fill, html, pause } from "./parts.js";

export async function mount({ element }) {
  const query = new URLSearchParams(location.search);
  const id = query.get("id") && encodeURIComponent(query.get("id"));
  try {
    element.innerHTML = await html(id ? "batch/frame" : "batch/form");
  } catch (error) {
    element.textContent = error.message;
    return;
  }
  if (!id) {
    setUpForm(element.querySelector("[data-form]"));
    await keepListing(element.querySelector("[data-list]"), query.get("page") ?? 0);
  } else if (query.has("against")) {
    const part = element.querySelector("[data-comparison]");
    await html(`batch/${id}/comparison?${query}`).then((content) => fill(part, content), complainer(element));
  } else {
    follow(element, id);
  }
}

async function keepListing(list, page) {
  for (let first = true; list.isConnected; first = false) {
    if (first || !document.hidden) {
      try {
        fill(list, await html(`batch/list?page=${encodeURIComponent(page)}`));
      } catch (error) {
        if (first) list.textContent = error.message;
      }
    }
    await pause(3);
  }
}
