// Crashes, pauses and triggers.

import assert from "node:assert/strict";
import { bar, click, drawn, hover, labels, outlined, texts } from "./actions.js";
import { onPage } from "./harness.js";

/** The stretches that are shaded, and the bars of calls. */
async function gaps(page) {
  const boxes = await drawn(page, "#timeline", "fillRect");
  const shaded = boxes.filter((box) => Math.abs(box.alpha - 0.14) < 0.01);
  return { shaded, calls: boxes.filter((box) => box.height === 17) };
}

function assertNoCallIsShaded({ shaded, calls }) {
  for (const gap of shaded) {
    const overlaps = (call) => Math.min(call.x + call.width, gap.x + gap.width) - Math.max(call.x, gap.x) > 1;
    assert.ok(gap.width > 0.001 && !calls.some(overlaps), JSON.stringify({ gap, calls }));
  }
}

onPage("a crash is at the top, and a click goes to it", "crash", async (page) => {
  assert.match(await page.textContent(".crash .link"), /^SIGSEGV at address 0x18 in write_nowhere \(crashes\.c:17\), in thread \d+ \(crashes\) of process \d+$/);
  await click(page, ".crash .link");
  assert.equal(await outlined(page), "write_nowhere");
  assert.ok((await labels(page, "#timeline")).includes("SIGSEGV"));
  assert.match(await page.locator(".line.crashed").first().textContent(), /\*nowhere = 1/);
});

onPage("the crash of a program without hooks has its stack", "bare_crash", async (page) => {
  assert.match(await page.textContent(".crash .link"), /^SIGSEGV .* in write_nowhere/);
  assert.deepEqual((await texts(page, ".crash li .name")).slice(0, 3).map((frame) => frame.split(" ")[0]), ["write_nowhere", "library", "fail"]);
  assert.match(await page.textContent("#why-empty"), /^no call was traced before the crash/);
});

onPage("only the pause is shaded", "paused", async (page) => {
  const found = await gaps(page);
  assert.equal(found.shaded.length, 1);
  assertNoCallIsShaded(found);
  assert.equal((await hover(page, ...(await bar(page, "#timeline", "not recorded"))))[0], "not recorded");
  assert.deepEqual(await texts(page, "#legend > span"), ["not recorded"]);
});

onPage("only what a trigger has left out is shaded, and calls are whole between those gaps", "triggered", async (page) => {
  const found = await gaps(page);
  assertNoCallIsShaded(found);
  const top = Math.min(...found.calls.map((call) => call.y));
  assert.ok(found.shaded.length > 0);
  assert.equal(found.calls.filter((call) => call.y === top && call.width > 3).length, found.shaded.length + 1);
});
