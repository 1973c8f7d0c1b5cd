// An image that fails to load is tried again while it is on the page. Until then, the text after it says so.
const RETRY = 2_000;

export function retryImages(root) {
  root.addEventListener("error", ({ target: image }) => {
    image.dataset.failed = "";
    setTimeout(() => image.isConnected && reload(image), RETRY);
  }, true);
  root.addEventListener("load", ({ target: image }) => delete image.dataset.failed, true);
}

export function reload(image) {
  if ("failed" in image.dataset) image.setAttribute("src", image.getAttribute("src"));
}
