// What is known of the trace as a whole. It grows while the server reads, and changes with the selectors.

import { ask } from "./server.js";

/**
 * @typedef {{ pid: number, tid: number, name: string, depth: number, events: number, start_ns: number, idle: boolean }} Thread
 * @typedef {{ name: string, file: string | null, line: number | null, repeats: number, guessed: boolean, inlined: boolean }} CrashFrame
 * @typedef {{ signal: string, address: string | null, pid: number, tid: number, thread_index: number | null, time_ns: number,
 *             frames: CrashFrame[], more_frames: number }} Crash
 * @typedef {{ command_line: string, start_ns: number, end_ns: number, events: number, threads: Thread[], overview: number[],
 *             warnings: string[], why_empty: string | null, samples: number, has_cpu_time: boolean, has_only_samples: boolean,
 *             has_waiting: boolean, has_links: boolean, functions: number, read: number, failure: string | null, crashes: Crash[],
 *             call_selectors: string[], thread_selectors: string[],
 *             compared?: { before: string, after: string, has_cpu_time: boolean } }} Trace
 */

/** Which of two compared traces the page shows. All else depends on that, so changing it loads the page again. */
export const side = new URLSearchParams(location.search).get("side") === "before" ? "before" : undefined;

/** @type {Trace} */
export const trace = await ask("trace", { side, partial: true });
