// Samples in the viewer. The argument is the address of a viewer of tests/programs/mostly_idle.c, with samples.

import assert from "node:assert/strict";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

onPage("CPU time comes first, and a sampled function has an estimate and no calls", process.argv[2], async (page) => {
  const crunch = page.locator("#functions tr", { hasText: "crunch" });
  assert.match(await page.textContent("#facts"), /\d+ samples/);
  assert.match(await crunch.textContent(), /~\d.*~\d.*–$/);
  await page.click("[data-weight=time]");
  await crunch.waitFor({ state: "detached" });
  await settled(page);
  assert.equal(await page.locator("#functions td.name").first().textContent(), "sleeper");
});
