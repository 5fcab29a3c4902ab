//! Runs the recipes of probed functions, and logs the signatures that give their bytes a meaning.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use tracer_rt::log::Kind;
use tracer_rt::mark::Mark;
use tracer_rt::plan::{ALIGNED_SITE, Failure, Plan};
use tracer_rt::recipe::register::RSP;
use tracer_rt::recipe::{self, Head, Machine, ReadError};
use tracer_rt::record::{ENTRY, EXIT};
use tracer_rt::values::{PART_BYTES, Part};

use super::apply::Outcome;
use super::safe_reading::{self, SafeReader};
use crate::cpu::SavedRegisters;
use crate::os::linux::c_library;
use crate::os::{self, System, injected};
use crate::thread_memory::ThreadMemory;
use crate::{cpu, gate, hooks, process};

/// How far each thread's `errno` is from its [`cpu::local`]. The function that would tell may be probed itself.
static ERRNO_DISTANCE: AtomicUsize = AtomicUsize::new(0);

/// To be called before any stub of the plan can run. `file` is its module's id in the log.
pub fn prepare(plan: &Plan, file: u32) -> Outcome<()> {
    let Some(region) = process::region().filter(|_| plan.signatures().next().is_some()) else {
        return Ok(());
    };
    ERRNO_DISTANCE.store(c_library::errno_address().wrapping_sub(local_address()), Relaxed);
    safe_reading::decide(region);
    for (function, signature) in plan.signatures() {
        let place = [file, function].map(|word| u64::from(word).to_le_bytes());
        region
            .intern(&System, Kind::Signature, &[place.as_flattened(), signature])
            .ok_or((Failure::TooManySignatures, 0))?;
    }
    // Pairs with the acquire in the collector's `signature_at`.
    region.header().signature_additions.fetch_add(1, Release);
    Ok(())
}

fn local_address() -> usize {
    core::ptr::from_ref(cpu::local()).expose_provenance()
}

/// Writes the values, and then the event.
///
/// # Safety
/// `head` is followed by its steps, in a plan.
pub unsafe extern "C" fn hit_probe(head: &Head, registers: &SavedRegisters) {
    injected::claim_thread();
    if cpu::local().in_shim.load(Relaxed) != 0 {
        return;
    }
    let (head_address, sp) = (core::ptr::from_ref(head).addr(), registers.get(RSP).unwrap_or(0));
    let function = (head_address as u64 + 4).wrapping_add_signed(head.function.into());
    // SAFETY: the place of the function's return address.
    let caller = unsafe { core::ptr::with_exposed_provenance::<u64>(sp as usize).read_unaligned() };
    let (key, has) = (function.rotate_left(32) ^ caller.rotate_left(16) ^ sp, |flag| head.flags & flag != 0);
    let open_probes = || cpu::local().memory().map(|memory| &memory.open_probes);
    if (has(Head::HANDS_OVER) && open_probes().is_some_and(|open| open.hand_over(key, sp)))
        || (has(Head::IF_HANDED_OVER) && !open_probes().is_some_and(|open| open.take_over(key)))
    {
        return;
    }
    let gate = gate::read();
    let memory = if gate & (gate::OFF | gate::PAUSED) == 0 { hooks::begin_values() } else { None };
    // Such a child runs on its parent's thread, where a call that never returns would swallow the parent's next ones.
    // Only a system call tells it from the parent, and a seccomp filter need not allow that.
    let is_vfork_child = has(Head::REPLACES_PROCESS)
        && memory.is_some()
        && !safe_reading::may_be_filtered()
        && os::current_thread().pid != process::pid();
    if is_vfork_child && has(Head::RETURN) {
        return;
    }
    if let Some(memory) = memory {
        let steps = core::ptr::with_exposed_provenance(head_address + size_of::<Head>());
        // SAFETY: the caller's promise. A plan is never unmapped or changed.
        let steps = unsafe { core::slice::from_raw_parts(steps, head.step_count.into()) };
        let thread = &mut ProbedThread {
            registers,
            reader: SafeReader::new(memory.owner().tid, sp),
            memory,
            key,
            recalled: [None; 2],
        };
        if has(Head::LONG) {
            write_values::<{ recipe::MAX_BYTES }>(steps, thread, head.check);
        } else {
            write_values::<{ recipe::SHORT_BYTES }>(steps, thread, head.check);
        }
    }
    let site = function + (sp & u64::from(ALIGNED_SITE));
    match (has(Head::RETURN), gate) {
        (false, 0) => hooks::unwritten::<ENTRY>(function, caller, site, sp),
        (true, 0) => hooks::unwritten::<EXIT>(function, caller, site, sp),
        (false, _) => hooks::gated::<ENTRY>(function, caller, site, sp, gate),
        (true, _) => hooks::gated::<EXIT>(function, caller, site, sp, gate),
    }
    if is_vfork_child {
        hooks::gated::<EXIT>(function, caller, site, sp, gate);
    }
    super::restore_muted(function as usize);
}

/// It is not inlined, so that a short recipe does not pay for the stack of a long one.
#[inline(never)]
fn write_values<const BYTES: usize>(steps: &[[u8; 8]], thread: &mut ProbedThread, check: u16) {
    let mut buffer = [0; BYTES];
    let len = recipe::run(steps, thread, &mut buffer);
    let (parts, _) = buffer.as_chunks::<PART_BYTES>();
    for (index, &bytes) in (0..).zip(parts).take(len.div_ceil(PART_BYTES).max(1)) {
        if !hooks::write_timeless(Mark::Values(Part { check, index, bytes })) {
            return;
        }
    }
}

struct ProbedThread<'a> {
    registers: &'a SavedRegisters,
    reader: SafeReader,
    memory: &'a ThreadMemory,
    /// It is the same at a call's entry and at its return.
    key: u64,
    recalled: [Option<u64>; 2],
}

impl Machine for ProbedThread<'_> {
    #[inline(always)]
    fn register(&self, number: u8) -> Option<u64> {
        self.registers.get(number)
    }

    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), ReadError> {
        self.reader.read(address, buffer)
    }

    fn errno(&self) -> Option<u64> {
        let address = local_address().wrapping_add(ERRNO_DISTANCE.load(Relaxed));
        // SAFETY: both are in static thread-local storage, which has the same layout in every thread.
        Some(unsafe { *core::ptr::with_exposed_provenance::<u32>(address) }.into())
    }

    fn remember(&self, index: u8, word: u64) {
        self.memory.open_probes.remember(self.key, index, word);
    }

    fn recall(&mut self, index: u8) -> Option<u64> {
        let recalled = self.recalled.get_mut(usize::from(index))?;
        *recalled = recalled.or_else(|| self.memory.open_probes.take_word(self.key, index));
        *recalled
    }
}
