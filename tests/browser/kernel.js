// Samples, context switches and values, on the traces that tests/end_to_end/viewer/browser.rs records.

import assert from "node:assert/strict";
import { bar, choose, click, drag, drawn, hover, labels, listed, openTab, press, row, texts, view } from "./actions.js";
import { settled } from "./browser.js";
import { onPage } from "./harness.js";

onPage("CPU time comes first, and a sampled function has an estimate, a frame and no calls", "samples", async (page) => {
  assert.match(await page.textContent("#facts"), /\d+ samples/);
  assert.match(await row(page, "crunch").textContent(), /~\d.*~\d.*–$/);
  assert.ok((await labels(page, "#flamegraph")).includes("crunch"));
  assert.deepEqual((await texts(page, ".label .title[aria-expanded=false]")).slice(-3), ["sleeper", "sleeper", "sleeper"]);
  await click(page, "#weight-switch [value=time]");
  assert.ok(!(await listed(page)).includes("crunch"));
  assert.equal((await listed(page))[0], "sleeper");
});

onPage("a narrow window has room for names, and its panes can be resized", "waits", async (page) => {
  const name = () => page.locator("#functions td").first().boundingBox();
  assert.ok((await listed(page)).includes("computes") && (await name()).width >= 150);
  assert.ok(await page.locator("#functions").evaluate((pane) => pane.scrollWidth <= pane.clientWidth));
  const [before, splitter] = [await name(), await page.locator("#splitter").boundingBox()];
  await drag(page, [splitter.x + 2, splitter.y + 60], [splitter.x - 198, splitter.y + 60]);
  assert.ok((await name()).width > before.width + 190);
}, { width: 960 });

onPage("waits are explained, can be clicked under a thread's name, and can weigh the flamegraph", "waits", async (page) => {
  assert.ok((await texts(page, "#legend > span")).includes("blocked"));
  const lane = (await drawn(page, "#timeline", "fillRect")).filter((box) => box.height === 5);
  const wait = lane.find((box) => box.width > 8 && box.x < 290);
  const [x, y] = [Math.round(wait.x + 4), Math.round(wait.y + 2)];
  assert.match((await hover(page, x, y))[0], /blocked|preempted/);
  const folded = await texts(page, ".label .title[aria-expanded=false]");
  await page.mouse.click(x, y);
  await settled(page);
  assert.ok((await view(page)).start > 0);
  assert.deepEqual(await texts(page, ".label .title[aria-expanded=false]"), folded);

  await click(page, "#clear");
  await click(page, "#weight-switch [value=wait]");
  assert.match((await labels(page, "#flamegraph"))[0], /off the CPU/);
  assert.match(await page.textContent("#functions thead"), /Self wait.*Total wait/);
  assert.match(await row(page, "naps").textContent(), /^naps[\d.]+ m?s/);
});

onPage("a call's arguments and result are in its tooltip, under the timeline and in both lists", "values", async (page) => {
  const slow = '(key="<b>", size=2) = 62';
  await choose(page, "look_up", "durations");
  assert.deepEqual((await texts(page, "#durations .values")).sort(), [slow, '(key="a", size=1) = 98', '(key="c", size=3) = 102']);
  await openTab(page, "slowest");
  assert.equal((await texts(page, "#slowest .values"))[0], slow);
  await press(page, "m");
  assert.ok((await page.textContent("#call-values")).startsWith(slow));
  const [outline] = await drawn(page, "#timeline", "strokeRect");
  assert.equal((await hover(page, Math.round(outline.x + 50), Math.round(outline.y + 9)))[1], slow);
  assert.equal(await page.locator("b").count(), 0);
});

onPage("a condition of the command line holds under the page's selectors, and is copied with them", "matched", async (page) => {
  await page.mouse.click(...(await bar(page, "#flamegraph", "main")), { button: "right" });
  await click(page, page.getByRole("menuitem", { name: "Hide" }));
  assert.equal(await row(page, "look_up").locator("td").last().textContent(), "2");
  await page.evaluate(() => (navigator.clipboard.writeText = async () => {}));
  await click(page, "#copy");
  assert.match(await page.textContent("#notice"), / --hide main --where 'size>1'$/);
});
