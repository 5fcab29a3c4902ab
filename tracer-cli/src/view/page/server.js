// Asking tracer-cli.

import { find } from "./elements.js";

/** @typedef {Record<string, string | number | undefined>} Parameters */

/** @param {string} route @param {Parameters} parameters */
function address(route, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined);
  return `api/${route}?${new URLSearchParams(given.map(([key, value]) => [key, String(value)]))}`;
}

/** Says on the page what went wrong, and then gives nothing. @param {string} url @returns {Promise<any>} */
export async function ask(url) {
  const response = await fetch(url).catch(() => undefined);
  const failure = find("#failure");
  failure.hidden = Boolean(response?.ok);
  if (response?.ok) return response.json();
  failure.textContent = (await response?.text()) ?? "tracer-cli view has stopped. Start it again, and open its new address.";
  return undefined;
}

/**
 * Returns a function that asks a route. Only one question is out at a time, and of those that come up meanwhile only
 * the last is asked, so a fast hand never builds a queue. `element` is marked as busy until it is answered.
 * @template Answer
 * @param {string} route
 * @param {HTMLElement} element
 * @param {(answer: Answer) => void} show
 */
export function asker(route, element, show) {
  let [wanted, asked, waiting] = ["", "", false];
  return async (/** @type {Parameters} */ parameters) => {
    wanted = address(route, parameters);
    if (waiting) return;
    while (asked !== wanted) {
      [asked, waiting, element.ariaBusy] = [wanted, true, "true"];
      const answer = await ask(asked);
      if (answer) show(answer);
    }
    [waiting, element.ariaBusy] = [false, "false"];
  };
}
