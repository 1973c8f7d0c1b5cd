// Text boxes that grow with their text, up to the height that the style sheet allows.

export function fit(box) {
  const [{ scrollTop, parentElement: holder }, border] = [box, box.offsetHeight - box.clientHeight];
  holder.style.minHeight = `${holder.offsetHeight}px`; // or the page would scroll while the box is measured
  box.style.height = "";
  box.style.height = `${box.scrollHeight + border}px`;
  holder.style.minHeight = "";
  box.scrollTop = scrollTop;
}

/** Put the caret after `before`, which is how the box's text begins, and scroll the box to that line. */
export function openAfter(box, before) {
  const whole = box.value;
  box.style.height = "0";
  box.value = before;
  const line = box.scrollHeight;
  box.value = whole;
  fit(box);
  box.setSelectionRange(before.length, before.length);
  box.scrollTop = line - box.clientHeight / 2;
}
