// What the panes say of a range and of a function.

import assert from "node:assert/strict";
import { choose, click, drag, drawn, hover, listed, openTab, outlined, point, press, row, texts, view } from "./actions.js";
import { cli, onPage } from "./harness.js";

const cells = (page, name, pane) => row(page, name, pane).locator("td").allTextContents();
const scrolled = (page, pane) => page.locator(pane).evaluate((element) => element.scrollTop);
const scroll = (page, pane) => page.locator(pane).evaluate((element) => element.scrollTo(0, 9999));
const duration = (page, ns) => page.evaluate(async (ns) => (await import(new URL("format.js", location))).duration(ns), ns);

async function selectRange(page, from, to) {
  await page.keyboard.down("Shift");
  await drag(page, await point(page, from, 0), await point(page, to, 0));
  await page.keyboard.up("Shift");
  return view(page);
}

onPage("a function leads to its source, its slowest calls, and the profile of one of those", "requests", async (page) => {
  await openTab(page, "source");
  assert.ok(await page.locator("#source").getByText("Select a function").isVisible());
  await choose(page, "handle", "source");
  assert.match(await page.textContent(".line.here"), /static void handle\(int id\)/);
  await openTab(page, "slowest");
  assert.match(await page.textContent("#slowest .contents > p"), /^200 calls in the whole trace/);
  await click(page, page.locator(".call").filter({ has: page.getByText("request = 7", { exact: true }) }));
  assert.match(await page.textContent(".call[aria-current=true]"), /flush 1 call, typically none/);
  await openTab(page, "functions");
  assert.equal((await listed(page))[0], "flush");
});

onPage("calls that are too short to draw are there as a count", "requests", async (page) => {
  await choose(page, "validate", "slowest");
  await click(page, page.locator(".call", { hasText: "3,000,000 calls" }));
  const counts = [];
  for (let part = 0.1; part < 0.9 && !counts.some((text) => /^check × [\d,]{3,}/.test(text)); part += 0.02) {
    counts.push((await hover(page, ...(await point(page, part, 3))))[0]);
  }
  assert.match(counts.at(-1), /^check × [\d,]{3,}/);
});

onPage("in a range that cuts a call, the mean is that of `report`, and the slowest calls are the range's", "rebuilds", async (page) => {
  const { start, end } = await selectRange(page, 0.3, 0.7);
  const report = cli("report", "rebuilds.trace", "--from", `${start}ns`, "--to", `${end}ns`).functions;
  for (const { name, mean_ns } of report) assert.equal((await cells(page, name))[3], mean_ns === null ? "–" : await duration(page, mean_ns));
  assert.equal((await cells(page, "main"))[3], "–");

  await choose(page, "write_bytes", "slowest");
  const { count } = cli("slowest", "write_bytes", "rebuilds.trace", "--from", `${start}ns`, "--to", `${end}ns`);
  const scope = await page.textContent("#slowest .contents > p");
  assert.ok(count < 40 && new RegExp(`^${count} calls? ending in the selected`).test(scope), scope);
  await click(page, page.locator(".call").first());
  assert.equal(await page.textContent("#slowest .contents > p"), scope);
  await click(page, page.getByRole("button", { name: "Whole trace" }));
  assert.match(await page.textContent("#slowest .contents > p"), /^40 calls in the whole trace/);
});

onPage("the mean of a recursive function is that of `report`, and callers and callees count it once", "crowd", async (page) => {
  const descend = cli("report", "crowd.trace").functions.find((it) => it.name === "descend");
  assert.equal((await cells(page, "descend"))[3], await duration(page, descend.mean_ns));
  await choose(page, "descend", "callers");
  assert.deepEqual(await cells(page, "worker", "#caller-table"), ["worker", await duration(page, descend.total_ns), "1"]);
  assert.equal((await cells(page, "descend", "#caller-table"))[2], "19");
  assert.deepEqual(await texts(page, "#callee-table .name"), ["descend", "step"]);
  await click(page, row(page, "step", "#callee-table"));
  assert.deepEqual((await texts(page, "#caller-table .name")).sort(), ["descend", "worker"]);
});

onPage("a slow call names the function at which its path departs, and the inverted flamegraph starts from the cause", "rebuilds", async (page) => {
  await choose(page, "insert", "slowest");
  const call = page.locator(".call", { hasText: "write_bytes 40 calls, typically none" });
  assert.equal(await call.locator(".departure").first().textContent(), "departs at rebuild_index 1 call, typically none");
  await press(page, "i");
  const leftmost = (await drawn(page, "#flamegraph")).filter((it) => it.x < 10).map((it) => it.text);
  assert.deepEqual(leftmost.slice(1), ["write_bytes", "rebuild_index", "update_index", "insert", "main"]);
  assert.match(await page.textContent("#caption"), /each above its callers/);
});

onPage("a drag in the histogram lists those calls, with their values", "crowd", async (page) => {
  await choose(page, "run", "durations");
  assert.equal(await page.locator("#durations .call").count(), 4);
  const { x, y, width } = await page.locator(".histogram").boundingBox();
  await drag(page, [Math.round(x + width - 8), y + 20], [Math.round(x + width + 5), y + 20]);
  assert.match(await page.textContent(".listed"), /^1 call from/);
  assert.deepEqual(await texts(page, "#durations .values"), ["job = 2"]);
  await click(page, "#durations .call");
  assert.equal(await outlined(page), "run");
});

onPage("another function's slowest calls start at their top", "rebuilds", async (page) => {
  await choose(page, "write_bytes", "slowest");
  await scroll(page, "#slowest");
  assert.ok((await scrolled(page, "#slowest")) > 0);
  await choose(page, "insert", "slowest");
  assert.equal(await scrolled(page, "#slowest"), 0);
});

for (const compiler of ["gcc", "clang"]) {
  onPage(`the source from ${compiler} is the whole function, from its top, with a warning only if the file has changed`, compiler, async (page) => {
    const warningOf = async (name) => {
      await choose(page, name, "source");
      return (await texts(page, "#source .warning")).join();
    };
    assert.equal(await warningOf("lengthy"), "");
    assert.equal(await page.locator(".line", { hasText: "// The end." }).count(), 1);
    assert.match(await page.textContent(".rest"), /^The file has \d+ more lines/);
    await click(page, ".rest button");
    assert.match(await page.locator(".line").last().textContent(), /^int main/);
    await scroll(page, "#source");
    assert.equal(await warningOf("merge"), "");
    assert.equal(await scrolled(page, "#source"), 0);
    assert.match(await page.textContent(".line.here"), /int merge\(/);
    assert.match(await warningOf("edited"), compiler === "gcc" ? /modified after the program was built/ : /differs .* by its checksum/);
    // Only clang records a checksum, which shows that a newer file is still the same.
    if (compiler === "clang") assert.equal(await warningOf("touched"), "");
  });
}
