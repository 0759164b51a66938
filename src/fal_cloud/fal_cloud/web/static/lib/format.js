const PLACEHOLDER = "–";
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];
const NUMBER_FORMAT = new Intl.NumberFormat("en-US");
const DATE_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function formatCount(number) {
  return NUMBER_FORMAT.format(number);
}

export function formatQuantity(number, noun) {
  return `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function formatScore(value) {
  return value?.toFixed(3) ?? PLACEHOLDER;
}

export function formatBytes(number) {
  const power = clamp(Math.floor(Math.log10(number) / 3), 0, BYTE_UNITS.length - 1);
  return `${(number / 1000 ** power).toFixed(power ? 1 : 0)} ${BYTE_UNITS[power]}`;
}

export function formatDate(seconds) {
  return DATE_FORMAT.format(seconds * 1000);
}

export function formatAge(seconds) {
  const elapsedSeconds = Date.now() / 1000 - seconds;
  const [unit, unitSeconds] =
    TIME_UNITS.find(([, unitSeconds]) => elapsedSeconds >= unitSeconds) ?? TIME_UNITS.at(-1);
  return `${Math.max(1, Math.floor(elapsedSeconds / unitSeconds))} ${unit} ago`;
}

export function formatDuration(seconds) {
  if (seconds < 60) return `${Math.max(1, Math.round(seconds))} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Capitalizes `text` and appends a period, both of which the cloud's messages lack. */
export function formatSentence(text) {
  return text && text[0].toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

export function formatPercent(fraction) {
  return `${100 * fraction}%`;
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
