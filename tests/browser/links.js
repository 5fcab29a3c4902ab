// Waits for locks, and flows.

import assert from "node:assert/strict";
import { drawn, hover, texts } from "./actions.js";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

/** The middle of the first box of that height whose tooltip matches, and that tooltip. */
async function pointAt(page, height, pattern) {
  const seen = [];
  for (const box of (await drawn(page, "#timeline", "fillRect")).filter((it) => it.height === height && it.width >= 4)) {
    const point = [Math.round(box.x + box.width / 2), Math.round(box.y + height / 2)];
    seen.push((await hover(page, ...point)).join("; "));
    if (pattern.test(seen.at(-1))) return point;
  }
  assert.fail(`no ${pattern} in ${seen.join("\n")}`);
}

onPage("a wait names its lock and who ended it, and a click goes to that thread's call", "locks", async (page) => {
  assert.ok((await texts(page, "#legend > span")).includes("wait, and who ended it"));
  await page.mouse.click(...(await pointAt(page, 6, /^waited .* for mutex index_lock; ended by janitor \d+, in rewrite_index$/)));
  await settled(page);
  assert.equal(await page.textContent("#selected"), "rewrite_index");
});

onPage("a flow says where a job went", "flows", async (page) => {
  assert.ok((await texts(page, "#legend > span")).includes("flow"));
  await pointAt(page, 4, /^job \d+; from \S+ \d+ to \S+ \d+, after /);
});
