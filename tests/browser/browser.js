// Starts a browser that is installed, with nothing that would reach for the network.

import { execFileSync } from "node:child_process";
import { chromium, firefox } from "playwright-core";

/** `name` is `chromium` or `firefox-esr`. The variables CHROMIUM and FIREFOX can give other paths. */
export function launch(name = "chromium") {
  const installed = () => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
  if (name === "chromium") return chromium.launch({ executablePath: process.env.CHROMIUM ?? installed(), args: ["--disable-gpu", "--disable-quic"] });
  // A process for each site only makes the tests slower.
  const firefoxUserPrefs = { "fission.autostart": false, "dom.ipc.processPrelaunch.enabled": false };
  // This channel drives a stock Firefox through WebDriver BiDi. Playwright 1.66 needs commands that ESR 153 lacks.
  return firefox.launch({ channel: "moz-firefox", executablePath: process.env.FIREFOX ?? installed(), firefoxUserPrefs });
}

/** Waits until the page has drawn all that it has asked for. */
export function settled(page) {
  return page.evaluate(async () => {
    const start = performance.now();
    for (let quietFrames = 0; quietFrames < 3; ) {
      await new Promise(requestAnimationFrame);
      const busy = document.querySelector("main:not([hidden]), #empty:not([hidden])") ? document.querySelector("[aria-busy=true]") : document.body;
      quietFrames = busy ? 0 : quietFrames + 1;
      // This is only there so that a hang becomes a failure.
      if (busy && performance.now() - start > 60_000) throw new Error(`${busy.id || busy.tagName} stays busy`);
    }
  });
}
