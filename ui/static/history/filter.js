// The history filter, as it stands in a page's URL.

export const KEYS = ["q", "verdict", "cause", "engine", "backend", "model", "person", "batch", "queue", "tag", "from", "to"];
const DAY_ENDS = { from: "T00:00:00", to: "T23:59:59.999" };

export function typedFilter() {
  return new URLSearchParams([...new URLSearchParams(location.search)].filter(([key, value]) => value.trim() && KEYS.includes(key)));
}

/** The same for the server, which does not know where this browser's days begin and end. */
export function sentFilter() {
  const filter = typedFilter();
  for (const [key, time] of Object.entries(DAY_ENDS)) {
    const moment = new Date(filter.get(key) + time);
    if (moment.getDate() === Number(filter.get(key)?.slice(8))) filter.set(key, moment.toISOString());
  }
  return filter;
}

export function showLocalTimes(root) {
  const { lang } = document.documentElement;
  const locale = navigator.languages.find((wanted) => wanted.startsWith(lang.slice(0, 2))) ?? lang;
  const format = new Intl.DateTimeFormat(locale, { dateStyle: "medium", timeStyle: "short" });
  for (const time of root.querySelectorAll("time")) time.textContent = format.format(new Date(time.dateTime));
  for (const option of root.querySelectorAll("option[data-time]")) option.textContent = `${option.dataset.name}, ${format.format(new Date(option.dataset.time))}`;
}
