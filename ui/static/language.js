// The server chose the page's language. Gradio reads its own from the browser, so the browser must agree.
{
  Object.defineProperty(navigator, "language", { value: document.documentElement.lang });

  const root = new URL("..", document.currentScript.src).pathname;
  const framed = top !== self && location.protocol === "https:"; // as a Space is, in another site's page
  const flags = framed ? "SameSite=None; Secure; Partitioned" : "SameSite=Lax";
  // The switch is a link to the page itself, which then loads in the other language.
  document.addEventListener("click", ({ target }) => {
    const chosen = target.closest?.("a[data-language]")?.dataset.language;
    if (chosen) document.cookie = `vlmdiff_language=${chosen}; Max-Age=31536000; Path=${root}; ${flags}`;
  });
}
