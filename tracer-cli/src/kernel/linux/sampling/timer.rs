//! Opens the event that takes samples, with as much of the kernel in them as the user may see.

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};

use super::Sampler;
use super::hidden_ticks::HiddenTicks;
use crate::kernel::Tracee;
use crate::kernel::linux::code::REGISTER_MASK;
use crate::kernel::linux::{Observer, perf};

/// The most that is copied of a stack. Unwinding seldom needs much, as it stops at the innermost traced call.
const MAX_STACK_BYTES: usize = 32 << 10;
/// A ring has room for this many samples at least.
const MIN_SAMPLES_IN_RING: usize = 64;

/// What a sample can show of the time in the kernel, which depends on the user's rights and the kernel's age.
#[derive(Clone, Copy, PartialEq)]
pub enum KernelView {
    Stacks,
    /// Ticks in the kernel leave no record, but [`hidden_ticks`] can tell when they were.
    Inferred,
    Nothing,
}

pub fn period_ns(hz: u32) -> u64 {
    1_000_000_000 / u64::from(hz)
}

/// The timer counts a thread's time on a CPU. Unlike the CPU's own counters, it works in every virtual machine.
fn attributes(hz: u32, view: KernelView, ring_bytes: usize) -> perf_event_attr {
    let mut attributes =
        perf::sampling(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_TASK_CLOCK, REGISTER_MASK);
    attributes.sample_period = period_ns(hz);
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_STACK_USER);
    attributes.sample_stack_user = (ring_bytes / MIN_SAMPLES_IN_RING).min(MAX_STACK_BYTES) as u32;
    attributes.set_exclude_callchain_user(1);
    attributes.set_exclude_kernel((view != KernelView::Stacks).into());
    // A newer kernel refuses a plain user whose event could have its stacks, even one that never fires there.
    attributes.set_exclude_callchain_kernel((view != KernelView::Stacks).into());
    // The count is of no use here. Asking for it stops the kernel from handing one thread's timer over to another at
    // a context switch, which would shift its ticks. Linux allows that in inherited events since 6.12.
    if view == KernelView::Inferred {
        attributes.sample_type |= u64::from(abi::PERF_SAMPLE_READ);
    }
    attributes
}

impl Observer {
    /// Returns whether it needs the records of context switches. The error says why there can be no samples.
    pub(in crate::kernel::linux) fn start_sampling(
        &mut self,
        hz: u32,
        tracee: Tracee,
    ) -> Result<bool, String> {
        if std::env::consts::ARCH != "x86_64" {
            return Err("only the stacks of x86-64 can be unwound".into());
        }
        let (shared, had) = (self.shared.clone(), self.events.len());
        // While this is held, no sample is parsed before its event is known.
        let mut queue = shared.queue();
        let mut open = |view| self.open(attributes(hz, view, shared.rings.bytes), tracee).map(|()| view);
        let view = open(KernelView::Stacks)
            .or_else(|_| open(KernelView::Inferred))
            .or_else(|_| open(KernelView::Nothing))
            .map_err(|error| perf::refusal(&error, 2))?;
        let sampler = Sampler::new(hz, view, &self.search);
        for (_, event) in &mut self.events[had..] {
            queue.timers.ids.insert(event.id());
            event.lost = sampler.lost.clone();
        }
        queue.largest_record += u64::from(attributes(hz, view, shared.rings.bytes).sample_stack_user);
        if view == KernelView::Inferred {
            queue.timers.have_counts = true;
            queue.hidden_ticks = shared.rings.each.iter().map(|_| HiddenTicks::new(period_ns(hz))).collect();
        }
        self.sampler = Some(sampler);
        Ok(view == KernelView::Inferred)
    }
}
