// A run's images, full screen.

const STEP = 1.5;
const CLOSEST = 32;
const READABLE = 1200; // a page opens this wide, at its top

export class Zoom {
  constructor(dialog) {
    this.dialog = dialog;
    this.image = dialog.querySelector("img");
    this.pane = this.image.parentElement;
    this.image.addEventListener("click", (event) => {
      const box = this.image.getBoundingClientRect();
      this.#resize(this.scale >= 4 ? 1 : this.scale * 2, (event.clientX - box.x) / box.width, (event.clientY - box.y) / box.height);
    });
    this.image.addEventListener("load", () => this.by(0));
  }

  open(images, shown) {
    [this.images, this.shown, this.scale] = [images, shown, 1];
    if (!this.dialog.open) this.dialog.showModal();
    this.dialog.querySelector("[data-action=zoomNext]").hidden = images.length < 2;
    this.image.src = shown.src; // at once, while the sharper one loads
    const sharp = Object.assign(new Image(), { src: `${shown.src}&zoomed=1` });
    sharp.addEventListener("load", () => {
      if (this.shown === shown) this.image.src = sharp.src;
    });
    this.by(0);
    if (shown.matches(".review-document")) this.#resize(Math.min(this.pane.clientWidth, READABLE) / this.image.width, 0.5, 0);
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
    const fitted = Math.min(pane.offsetWidth, (pane.offsetHeight * image.naturalWidth) / image.naturalHeight);
    image.style.width = `${Math.floor(fitted * this.scale)}px`;
    pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
  }
}
