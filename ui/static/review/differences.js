// Scrolling long answers together to where they differ. A place is how much unmarked text comes before it.
const length = (text) => text.replace(/\s/g, "").length;

export function placesOf(answers) {
  const places = new Set();
  for (const words of answers) {
    let at = 0;
    for (const node of words.childNodes) {
      if (node.nodeName === "MARK") places.add(at);
      else at += length(node.textContent);
    }
  }
  return [...places].sort((a, b) => a - b);
}

/** The mark at that place, or the character there in an answer that has none. */
function rangeAt(words, place) {
  const range = new Range();
  let left = place;
  for (const node of words.childNodes) {
    range.selectNode(node);
    if (node.nodeName === "MARK") {
      if (left) continue;
      break;
    }
    if (left < length(node.data)) {
      const { index } = [...node.data.matchAll(/\S/g)][left];
      range.setStart(node, index);
      break;
    }
    left -= length(node.data);
    range.collapse(false);
    if (!node.nextSibling && node.length) range.setStart(node, node.length - 1);
  }
  return range;
}

export function textBefore(words, place) {
  if (!words.firstChild) return "";
  const range = rangeAt(words, place);
  range.collapse(true);
  range.setStart(words, 0);
  return range.toString();
}

export function scrollToPlace(answers, place) {
  for (const words of answers) {
    words.querySelector(".review-here")?.classList.remove("review-here");
    const range = rangeAt(words, place);
    if (!range.collapsed && range.startContainer === words) words.childNodes[range.startOffset].classList?.add("review-here");
    const [line] = range.getClientRects();
    if (line) words.scrollTop += line.top - words.getBoundingClientRect().top - words.clientHeight / 3;
  }
}
