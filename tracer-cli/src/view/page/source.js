// The selected function's name and source.

import { find, make } from "./elements.js";
import { asker } from "./server.js";
import { state, watch } from "./state.js";

/**
 * @typedef {{ file: string, line: number, first_line: number, lines: string[], doubtful: boolean }} Source
 * @typedef {{ name: string, full_name: string, source: Source | null, why_no_source: string | null }} Described
 */

const [pane, label, text] = [find("#source"), find("#selected"), make("div")];

/** @param {Source} source */
function makeLines({ first_line, line, lines }) {
  return lines.map((content, index) => {
    const element = make(first_line + index === line ? "div.line.here" : "div.line", content);
    element.dataset.line = String(first_line + index);
    return element;
  });
}

const askFunction = asker("function", pane, (/** @type {Described} */ { name, full_name, source, why_no_source }) => {
  [label.textContent, label.title] = [name, full_name];
  const doubt = source?.doubtful ? ". The function's name is not there, so this file may differ from the one that was built." : "";
  const heading = make("p.faint", source ? `${source.file}:${source.line}${doubt}` : (why_no_source ?? ""));
  heading.style.margin = "8px 12px";
  text.replaceChildren(heading, ...(source ? makeLines(source) : []));
  pane.scrollTo(0, 0);
});

export function startSource() {
  pane.append(text);
  watch(() => {
    label.hidden = state.function < 0;
    if (state.function >= 0) askFunction({ function: state.function });
  });
}
