//! How a process lets the recorder set probes in code before that code runs.
//!
//! A process asks after it has started, forked or loaded a module. The recorder learns from the kernel who that
//! was and what has changed, so these words carry no data.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use crate::pool::Owner;
use crate::supply::Host;

const WAIT_STEP_NS: u64 = 50_000_000;
/// Enough to read the symbols of a very large binary.
const PATIENCE_NS: u64 = 10_000_000_000;

#[repr(C)]
pub struct Probing {
    /// The process that sets probes, or 0.
    recorder: AtomicU32,
    /// Counts the requests. A futex.
    asked: AtomicU32,
    /// What `asked` was before the recorder last looked at all processes. A futex.
    answered: AtomicU32,
}

impl Probing {
    pub fn is_on(&self) -> bool {
        self.recorder.load(SeqCst) != 0
    }

    /// 0 says that there is no recorder any more.
    pub fn announce(&self, host: &impl Host, recorder: u32) {
        self.recorder.store(recorder, SeqCst);
        self.nudge(host);
    }

    /// Wakes the recorder, and returns the number of the request.
    pub fn nudge(&self, host: &impl Host) -> u32 {
        let request = self.asked.fetch_add(1, SeqCst).wrapping_add(1);
        host.wake(&self.asked);
        request
    }

    /// Returns once the probes are set. A recorder that is dead or stuck is not waited for again, until it announces itself.
    pub fn ask(&self, host: &impl Host) {
        self.ask_within(host, PATIENCE_NS, || false);
    }

    /// `has_died` may know of the recorder's death where its id means nothing.
    pub fn ask_within(&self, host: &impl Host, patience_ns: u64, has_died: impl Fn() -> bool) {
        let (request, mut waited_ns) = (self.nudge(host), 0);
        loop {
            let (answered, pid) = (self.answered.load(SeqCst), self.recorder.load(SeqCst));
            if pid == 0 || answered.wrapping_sub(request) as i32 >= 0 {
                return;
            }
            let is_gone = has_died() || (!host.is_foreign() && host.is_gone(Owner { pid, tid: pid }));
            if waited_ns >= patience_ns || is_gone {
                return self.recorder.store(0, SeqCst);
            }
            let before = host.now().ns;
            host.wait(&self.answered, answered, WAIT_STEP_NS);
            // A signal can cut a step short, and Ctrl-Z can stop both sides for any time.
            waited_ns += host.now().ns.saturating_sub(before).min(WAIT_STEP_NS);
        }
    }

    /// For the recorder: waits at most `ns` for a request, and runs `set_probes` in any case, telling it whether
    /// there was one.
    pub fn serve(&self, host: &impl Host, ns: u64, set_probes: impl FnOnce(bool)) {
        let answered = self.answered.load(SeqCst);
        host.wait(&self.asked, answered, ns);
        let asked = self.asked.load(SeqCst);
        set_probes(asked != answered);
        if asked != answered {
            self.answered.store(asked, SeqCst);
            host.wake(&self.answered);
        }
    }
}
