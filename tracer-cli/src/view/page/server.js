// Asking tracer-cli.

import { find } from "./elements.js";

/** @typedef {Record<string, string | number | boolean | undefined>} Parameters */

/** The route whose failure is on the page. */
let failed = "";

/**
 * Says on the page what went wrong, and then gives nothing.
 * @param {string} route @param {Parameters} parameters @returns {Promise<any>}
 */
export async function ask(route, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const failure = find("#failure");
  try {
    const response = await fetch(`api/${route}?${query}`);
    if (response.ok) {
      if (route === failed) failure.hidden = true;
      return await response.json();
    }
    failure.textContent = await response.text();
  } catch {
    failure.textContent = "tracer-cli view has stopped. Start it again, and open its new address.";
  }
  [failed, failure.hidden] = [route, false];
  return undefined;
}

/**
 * Returns a function that asks a route. Only one question is out at a time, and of those that come up meanwhile only
 * the last is asked, so a fast hand never builds a queue. `element` is marked as busy until it is answered. A question
 * is not asked twice in a row, unless it comes with another `version`.
 * @template Answer
 * @param {string} route
 * @param {HTMLElement} element
 * @param {(answer: Answer, asked: Parameters) => void} show
 */
export function asker(route, element, show) {
  let [wanted, asked, waiting] = [{ key: "", parameters: {} }, "", false];
  return async (/** @type {Parameters} */ parameters, version = 0) => {
    wanted = { key: JSON.stringify([parameters, version]), parameters };
    if (waiting) return;
    while (asked !== wanted.key) {
      const { key, parameters } = wanted;
      [asked, waiting, element.ariaBusy] = [key, true, "true"];
      const answer = await ask(route, parameters);
      if (answer) show(answer, parameters);
    }
    [waiting, element.ariaBusy] = [false, "false"];
  };
}
