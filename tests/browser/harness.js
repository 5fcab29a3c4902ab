// One browser for all the tests of a script.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch, settled } from "./browser.js";

const browser = await launch();
after(() => browser.close());

/** Runs a test on a new page, which must have no errors and ask nothing of anyone but its server. */
export function onPage(name, address, steps, { isEmpty = false } = {}) {
  test(name, async () => {
    const page = await browser.newPage({ viewport: { width: 1200, height: 800 } });
    const problems = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
    page.on("request", (request) => request.url().startsWith(address) || problems.push(request.url()));
    await page.goto(address);
    if (!isEmpty) await settled(page);
    await steps(page);
    await page.close();
    assert.deepEqual(problems, []);
  });
}
