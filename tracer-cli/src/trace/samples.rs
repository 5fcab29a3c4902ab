//! Samples: where a thread was on the CPU, below its innermost open call.

use serde::{Deserialize, Serialize};

use super::calls::{FunctionId, UNKNOWN_FUNCTION};

/// What the kernel is called in samples, and how the name of each of its functions ends.
pub const KERNEL_CODE: &str = "[kernel]";
/// What sampled code is called if it is in no file, and the program has not named it.
pub const UNNAMED_JIT_CODE: &str = "[generated code]";

/// A frame that was found by unwinding. No entry or exit stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SampledFrame {
    pub function: FunctionId,
    /// The instruction that it was running or calling from, counted from the function's own address. It is 0 for
    /// code that is in no module, and can be negative in a cold part.
    pub offset: i32,
}

impl SampledFrame {
    /// The offset of an instruction that is not known. No function is so large.
    pub const NO_OFFSET: i32 = i32::MIN;
}

/// A function that is on the stack outside the innermost open call, and is not traced, as when it has been throttled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UntracedCaller {
    pub frame: SampledFrame,
    /// How many of the open calls are inside it.
    pub calls_inside: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// The CPU time that it stands for.
    pub ns: u64,
    /// The machine frame of the innermost open call, if unwinding reached it. It only tells what was inlined there.
    pub host: Option<SampledFrame>,
    /// The frames inside the innermost open call, outermost first. If unwinding did not get as far as that call, the
    /// first is the unknown function.
    pub frames: Vec<SampledFrame>,
    /// The thread was in a hook or a stub, so the time is the tracer's and not the program's. It has no frames then.
    pub is_overhead: bool,
    /// Outermost first, as far out as unwinding has matched the open calls.
    pub untraced_callers: Vec<UntracedCaller>,
}

impl Sample {
    pub fn all_frames(&mut self) -> impl Iterator<Item = &mut SampledFrame> {
        let callers = self.untraced_callers.iter_mut().map(|caller| &mut caller.frame);
        callers.chain(&mut self.host).chain(&mut self.frames)
    }

    /// Gives its time to the innermost call that is left, when those that it was in are dropped.
    pub fn drop_frames(&mut self) {
        self.host = None;
        self.frames.clear();
    }
}

/// Sums over samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SampleCounts {
    pub samples: u64,
    /// The time that all of them stand for, and the part of it that was in hooks and stubs.
    pub cpu_ns: u64,
    pub overhead_ns: u64,
    /// The samples that lack some callers.
    pub incomplete: u64,
}

impl SampleCounts {
    pub fn of(sample: &Sample) -> SampleCounts {
        SampleCounts {
            samples: 1,
            cpu_ns: sample.ns,
            overhead_ns: if sample.is_overhead { sample.ns } else { 0 },
            incomplete: sample.frames.first().is_some_and(|it| it.function == UNKNOWN_FUNCTION).into(),
        }
    }

    pub fn plus(self, more: SampleCounts) -> SampleCounts {
        SampleCounts {
            samples: self.samples.saturating_add(more.samples),
            cpu_ns: self.cpu_ns.saturating_add(more.cpu_ns),
            overhead_ns: self.overhead_ns.saturating_add(more.overhead_ns),
            incomplete: self.incomplete.saturating_add(more.incomplete),
        }
    }
}
