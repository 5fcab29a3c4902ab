// The selected function's source.

import { button, find, make } from "./elements.js";
import { counted, shortPlace } from "./format.js";
import { asker } from "./server.js";
import { refresh, state, watch } from "./state.js";
import { side, trace } from "./trace.js";

/**
 * @typedef {{ file: string, line: number, first_line: number, lines: string[], more_lines: number, warning: string | null }} Source
 * @typedef {{ full_name: string, source: Source | null, why_no_source: string | null }} Described
 */

const MORE_LINES = 2000;
/** How many lines the user has asked for, and of which function. */
let extended = { function: -1, lines: 0 };

/** @param {Source} source */
function makeLines({ file, first_line, line, lines }) {
  const crashed = new Set(trace.crashes.flatMap((crash) => crash.frames.map(shortPlace)));
  return lines.map((content, index) => {
    const [element, number] = [make("div.line", content), first_line + index];
    element.dataset.line = String(number);
    element.classList.toggle("here", number === line);
    if (crashed.has(shortPlace({ file, line: number }))) {
      element.classList.add("crashed");
      element.title = "The crash's stack goes through this line";
    }
    return element;
  });
}

/** @param {Source} source */
function makeRest({ lines, more_lines }) {
  const showMore = () => {
    extended = { function: state.function, lines: lines.length + MORE_LINES };
    refresh();
  };
  return make("p.faint.rest", `The file has ${counted(more_lines, "more line")}. `, button("Show more", "", showMore));
}

const askFunction = asker("function", find("#source"), (/** @type {Described} */ { full_name, source, why_no_source }) => {
  const parts = [make("p.faint", source ? `${source.file}:${source.line}` : (why_no_source ?? ""))];
  if (source?.warning) parts.push(make("p.warning", source.warning));
  if (source) parts.push(make("div", ...makeLines(source)));
  if (source?.more_lines) parts.push(makeRest(source));
  if (!source) parts.push(make("p.name", full_name));
  find("#source .contents").replaceChildren(...parts);
});

export function startSource() {
  watch(() => {
    const lines = extended.function === state.function ? extended.lines : undefined;
    if (state.tab === "source" && state.function >= 0) askFunction({ side, function: state.function, lines });
  });
}
