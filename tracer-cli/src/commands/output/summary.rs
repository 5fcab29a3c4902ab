//! What is said of a trace that has just been written.

use std::path::Path;

use tracer_rt::settings::DEFAULT_TRACE;

use super::{say, warn};
use crate::analysis::overhead;
use crate::os;
use crate::text::{self, counted, quoted};
use crate::trace::{Trace, caveats, omissions};

/// Warnings are given even if it is to be `quiet`.
pub fn summarize(trace: &Trace, path: &Path, quiet: bool) {
    if !trace.stack_maps.is_empty() && !quiet {
        let sections = counted(trace.stack_maps.len() as u64, "section");
        say(format!(
            "JIT code registered {sections} of stack maps; see `tracer-cli stackmap {}`",
            quoted(path)
        ));
    }
    if let Some(why) = caveats::why_empty(trace) {
        omissions::unpatched(trace).filter(|_| !quiet).for_each(say);
        warn(why);
    } else if !quiet {
        let (events, threads) =
            (counted(trace.counts().events(), "event"), counted(trace.threads.len() as u64, "thread"));
        let lost = if trace.lost() == 0 { "none".into() } else { text::count(trace.lost()) };
        let waits = counted(trace.counts().lock_waits, "wait");
        let kept = match (trace.has_only_samples(), trace.status.has_locks) {
            (true, _) => format!("samples of {threads}, and no calls"),
            (false, true) if trace.has_only_links() => format!("{waits} in {threads}, and no calls"),
            (false, true) => format!("{events} and {waits} from {threads}, {lost} lost"),
            (false, false) => format!("{events} from {threads}, {lost} lost"),
        };
        say(format!("{kept}; {} in {}", text::bytes(os::size_on_disk(path)), quoted(path)));
        omissions::of(trace).into_iter().chain(overhead::remarks(trace, false)).for_each(say);
        trace.status.budget.describe().into_iter().for_each(|outcome| say(format!("budget {outcome}")));
    }
    caveats::of(trace).into_iter().for_each(warn);
}

pub fn suggest_next_steps(trace: &Trace, path: &Path, quiet: bool) {
    if !quiet && caveats::why_empty(trace).is_none() {
        let path = trace_argument(path);
        if !trace.crashes.is_empty() {
            return say(format!("next, try `tracer-cli stack{path} --last 50`"));
        }
        if trace.status.has_locks {
            return say(format!("next, try `tracer-cli report{path} --locks`"));
        }
        if trace.has_only_links() {
            return say(format!("next, try `tracer-cli slowest --flows{path}`"));
        }
        let weight = if trace.has_samples() { " --weight cpu" } else { "" };
        say(format!("next, try `tracer-cli flamegraph{path}{weight}` or `tracer-cli report{path}`"));
    }
}

/// What a command that is suggested to the user needs in order to read the trace at `path`.
pub fn trace_argument(path: &Path) -> String {
    if path == Path::new(DEFAULT_TRACE) { String::new() } else { format!(" {}", quoted(path)) }
}
