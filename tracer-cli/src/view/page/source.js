// The selected function's name and source.

import { find, make } from "./elements.js";
import { asker } from "./server.js";
import { state, watch } from "./state.js";

/**
 * @typedef {{ path: string, line: number, first: number, lines: string[], doubtful: boolean }} Source
 * @typedef {{ name: string, full_name: string, source: Source | null, no_source: string | null }} Described
 */

const [pane, label, text] = [find("#source"), find("#selected"), make("div")];

/** @param {Source} source */
function makeLines({ first, line, lines }) {
  return lines.map((content, index) => {
    const element = make(first + index === line ? "div.line.here" : "div.line", content);
    element.dataset.line = String(first + index);
    return element;
  });
}

const askFunction = asker("function", pane, (/** @type {Described} */ { name, full_name, source, no_source }) => {
  [label.textContent, label.title] = [name, full_name];
  const doubt = source?.doubtful ? ". The function's name is not there, so this file may differ from the one that was built." : "";
  const heading = make("p.faint", source ? `${source.path}:${source.line}${doubt}` : (no_source ?? ""));
  heading.style.margin = "8px 12px";
  text.replaceChildren(heading, ...(source ? makeLines(source) : []));
  pane.scrollTo(0, 0);
});

export function startSource() {
  const choose = make("p.faint", "Select a function, on the timeline, the flamegraph or the table.");
  pane.append(choose, text);
  watch(() => {
    [choose.hidden, text.hidden, label.hidden] = [state.function >= 0, state.function < 0, state.function < 0];
    if (state.function >= 0) askFunction({ function: state.function });
  });
}
