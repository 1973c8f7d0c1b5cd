// A run's images, full screen.
import { retryImages } from "./images.js";

const STEP = 1.5;
const CLOSEST = 32;
const READABLE = 1200; // a page opens this wide, at its top
const NOTICEABLE = 1.25; // on a phone, an image that fills the screen is hardly larger than it was
const ENLARGED = 2.5;

export class Zoom {
  constructor(dialog) {
    this.dialog = dialog;
    [this.image, this.sharp] = ["zoomed", "sharp"].map((name) => dialog.querySelector(`[data-${name}]`));
    this.pane = this.image.parentElement;
    this.image.addEventListener("click", (event) => {
      const box = this.image.getBoundingClientRect();
      this.#resize(this.scale >= Math.min(4 * this.opening, CLOSEST) ? this.opening : this.scale * 2, (event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height);
    });
    this.sharp.addEventListener("load", () => (this.image.src = this.sharp.src));
    retryImages(this.sharp.parentElement);
    dialog.addEventListener("close", () => delete this.sharp.dataset.failed);
  }

  open(images, shown) {
    [this.images, this.shown] = [images, shown];
    if (!this.dialog.open) this.dialog.showModal();
    this.dialog.querySelector("[data-action=zoomNext]").hidden = images.length < 2;
    this.image.src = shown.src; // at once, while the sharper one loads
    this.image.style.aspectRatio = `${shown.naturalWidth} / ${shown.naturalHeight}`;
    this.sharp.src = `${shown.src}&zoomed=1`;
    const isPage = shown.matches(".review-document");
    const whole = isPage ? Math.min(this.pane.clientWidth, READABLE) : this.#fitted;
    this.opening = (whole < NOTICEABLE * shown.width ? ENLARGED * shown.width : whole) / this.#fitted;
    this.#resize(this.opening, ...(isPage ? [0, 0] : [0.5, 0.5]));
  }

  /** The width at which the whole image is in view. */
  get #fitted() {
    const { pane, shown } = this;
    return Math.min(pane.offsetWidth, (pane.offsetHeight * shown.naturalWidth) / shown.naturalHeight);
  }

  /** After the last image, it closes. */
  next() {
    const following = this.images[this.images.indexOf(this.shown) + 1];
    if (following) this.open(this.images, following);
    else this.dialog.close();
  }

  by(steps) {
    const { scrollLeft, scrollTop, clientWidth, clientHeight, scrollWidth, scrollHeight } = this.pane;
    this.#resize(this.scale * STEP ** steps, (scrollLeft + clientWidth / 2) / scrollWidth, (scrollTop + clientHeight / 2) / scrollHeight);
  }

  /** `x` and `y` are the point to keep in the middle, as shares of the image. */
  #resize(scale, x, y) {
    const { image, pane } = this;
    this.scale = Math.min(Math.max(scale, 1), CLOSEST);
    image.style.width = `${Math.floor(this.#fitted * this.scale)}px`;
    pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
  }
}
