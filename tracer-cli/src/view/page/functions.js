// The table of the range's functions.

import { button, find, make } from "./elements.js";
import { count, counted, duration } from "./format.js";
import { formsOf } from "./names.js";
import { goToThread } from "./search.js";
import { state, update } from "./state.js";
import { makeRow, makeTable, shareCell } from "./table.js";
import { threadName } from "./threads.js";

/** @import { Profile, Row } from "./profile.js" */

const MAX_THREADS = 12;
const pane = find("#functions");

/** For each weight: the key that sorts by a column of times, its title, and its field. @type {Record<string, [string, string, keyof Row][]>} */
const TIMES = {
  time: [["self", "Self", "self_ns"], ["total", "Total", "total_ns"], ["wait", "Off CPU", "wait_ns"]],
  cpu: [["self", "Self CPU", "self_cpu_ns"], ["total", "Total CPU", "total_cpu_ns"]],
  wait: [["self", "Self wait", "wait_ns"], ["total", "Total wait", "total_wait_ns"]],
};

/** @param {string} key @param {string} title @param {string} [hint] */
function heading(key, title, hint = "") {
  const cell = make("th", button(title, hint, () => update({ sort: key, reverse: key === state.sort && !state.reverse ? 1 : 0 })));
  if (key === state.sort) cell.ariaSort = (key === "name") === !state.reverse ? "ascending" : "descending";
  return cell;
}

/** @param {number[]} threads */
function makeThreads(threads) {
  const links = threads.slice(0, MAX_THREADS).map((thread) => button(threadName(thread), "Go to this thread", () => goToThread(thread)));
  return make("p.found-threads", make("span.faint", `${counted(threads.length, "thread")}:`), ...links, threads.length > MAX_THREADS ? "…" : "");
}

/** @param {Profile} profile */
export function showFunctions({ functions, function_count, weight, has_waiting, total_ns, sampled, hint, matching_threads }) {
  const times = TIMES[weight].filter(([key]) => key !== "wait" || has_waiting);
  const mean = heading("mean", "Per call", "The mean wall-clock time of the whole calls that ended in the range");
  const headings = [heading("name", "Function"), ...times.map(([key, title]) => heading(key, title)), mean, heading("calls", "Calls")];
  const rows = functions.map((row) => {
    const calls = make("td", row.calls === null ? "–" : `${row.throttled ? "≥" : ""}${count(row.calls)}`);
    const shares = times.map(([, , field]) => shareCell(Number(row[field]), total_ns, sampled));
    const line = makeRow(formsOf(row.id), row.id, [...shares, make("td", row.mean_ns === null ? "–" : duration(row.mean_ns)), calls]);
    line.addEventListener("dblclick", () => update({ tab: "slowest" }));
    return line;
  });
  const table = makeTable(headings, rows);
  // A count must never be cut, and can have many more digits than a time.
  const digits = Math.max(7, ...functions.map((row) => count(row.calls ?? 0).length + 1));
  headings[headings.length - 1].style.width = `calc(${digits}ch + 8px)`;
  const more = function_count - functions.length;
  const remark = more > 0 ? `and ${counted(more, "more function")}; search to find them` : matching_threads.length > 0 ? "" : (hint ?? "");
  pane.replaceChildren(...(matching_threads.length > 0 ? [makeThreads(matching_threads)] : []), table, make("p.faint", remark));
}
