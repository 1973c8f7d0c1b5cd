// Hugging Face's log-in cannot be shown in a frame, and a frame gets no cookie that was set in another tab.
// So a frame logs in through a new tab, and then collects the session with a secret that only it knows.

const form = document.querySelector("[data-hub-login]");
const waiting = document.querySelector("[data-waiting]");
const POLL_MS = 1000;

async function collect() {
  const body = new URLSearchParams({ claim: form.claim.value });
  const response = await fetch("claim", { method: "POST", body }).catch(() => null);
  if (response?.status === 200) location.replace(form.dataset.page);
  else setTimeout(collect, POLL_MS);
}

if (window.top !== window) {
  form.target = "_blank";
  form.claim.value = crypto.randomUUID();
  document.querySelector("[data-own-tab]").hidden = false;
  const begin = () => {
    waiting.hidden = false;
    collect();
  };
  form.addEventListener("submit", begin, { once: true });
}
