// A picture at the window's width, so that a tall document can be read by scrolling.
import { _ } from "../words.js";

export function zoom(button) {
  const dialog = document.body.appendChild(Object.assign(document.createElement("dialog"), { className: "vd chat-zoom" }));
  dialog.innerHTML = '<div class="vd-row"></div><div tabindex="0" autofocus><img></div>';
  const [tools, pane] = dialog.children;
  const image = Object.assign(pane.firstChild, { src: button.firstChild.src, alt: button.firstChild.alt });
  const sharp = Object.assign(new Image(), { src: button.dataset.zoom, onload: () => { image.src = sharp.src; } });
  const resize = (by, x = pane.clientWidth / 2, y = pane.clientHeight / 2) => {
    const [before, frame] = [image.getBoundingClientRect(), pane.getBoundingClientRect()];
    const width = Math.min(Math.max(before.width * by, 100), 16 * pane.clientWidth);
    image.style.width = `${width}px`;
    pane.scrollTo(((x + frame.x - before.x) * width) / before.width - x, ((y + frame.y - before.y) * width) / before.width - y);
  };
  const whole = () => resize(Math.min(pane.clientWidth / image.width, pane.clientHeight / image.height));
  for (const [textContent, onclick] of [["+", () => resize(1.5)], ["−", () => resize(1 / 1.5)], [_("Whole"), whole], [_("Close"), () => dialog.close()]]) {
    tools.append(Object.assign(document.createElement("button"), { textContent, onclick }));
  }
  image.onclick = ({ clientX, clientY }) => resize(2, clientX - pane.getBoundingClientRect().x, clientY - pane.getBoundingClientRect().y);
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
  const shape = button.firstChild.naturalWidth / button.firstChild.naturalHeight;
  image.style.width = `${Math.min(pane.clientWidth, shape < 0.9 ? 1100 : pane.clientHeight * shape)}px`;
}
