// The server chose the page's language. Gradio reads its own from the browser, so the browser must agree.
{
  Object.defineProperty(navigator, "language", { value: document.documentElement.lang });

  const root = new URL("..", document.currentScript.src).pathname;
  const framed = top !== self && location.protocol === "https:"; // as a Space is, in another site's page
  const flags = framed ? "SameSite=None; Secure; Partitioned" : "SameSite=Lax";
  document.addEventListener("click", (event) => {
    const link = event.target.closest?.("a[data-language]");
    if (!link) return;
    document.cookie = `vlmdiff_language=${link.dataset.language}; Max-Age=31536000; Path=${root}; ${flags}`;
    if (link.getAttribute("href")) return; // A page that answers a form names where to go on.
    event.preventDefault(); // Under Gradio's <base>, an empty link leads to the first page.
    location.reload();
  });
}
