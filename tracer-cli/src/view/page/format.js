// Numbers for people. Times are nanoseconds since the run began.

/** @type {[number, string][]} */
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];

/** @param {number} number */
export function count(number) {
  return Math.round(number).toLocaleString("en-US");
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** To three or four digits. @param {number} ns */
export function duration(ns) {
  // A unit begins where rounding carries the one below over into it.
  const [scale, unit] = UNITS.find(([scale]) => Math.round(ns) >= scale * 0.99995) ?? [1, "ns"];
  return `${(ns / scale).toFixed(scale === 1 ? 0 : ns < 99.995 * scale ? 2 : 1)} ${unit}`;
}

/** With as many digits as tell it from a moment `precision` away. @param {number} ns @param {number} precision */
export function moment(ns, precision) {
  const digits = Math.min(9, Math.max(0, 9 - Math.floor(Math.log10(Math.max(1, precision)))));
  const [whole, fraction] = (ns / 1e9).toFixed(digits).split(".");
  return `${whole}${fraction ? `.${fraction.replace(/(\d{3})(?=\d)/g, "$1\u2009")}` : ""} s`;
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  return `${((100 * part) / Math.max(1, whole)).toFixed(1)}%`;
}

/** @param {number} value @param {number} least @param {number} most */
export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}

/** A time that is only an estimate must not look like a measurement. @param {number} ns @param {boolean} sampled */
export function estimate(ns, sampled) {
  return `${sampled ? "~" : ""}${duration(ns)}`;
}

/** Such as `+39%`. @param {number[]} times Before and after. */
export function growth([before, after]) {
  if (before === 0 || after === 0) return before === after ? "" : before === 0 ? "new" : "gone";
  return `${after < before ? "−" : "+"}${Math.abs(Math.round((100 * after) / before - 100))}%`;
}

/** Such as `db.c:12`, or nothing. @param {{ file: string | null, line: number | null }} place */
export function shortPlace({ file, line }) {
  return file ? `${file.split(/[/\\]/).at(-1)}${line ? `:${line}` : ""}` : "";
}
