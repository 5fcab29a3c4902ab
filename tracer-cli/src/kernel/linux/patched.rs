//! The instructions that `--patch` has replaced or moved in a process, on which no probe may stand.
//!
//! A moved instruction never runs in its old place, so its probe would miss every hit. On a replaced one, a uprobe would
//! run the file's instruction and then go on in the middle of the patch's jump.

use std::fs::File;
use std::os::unix::fs::FileExt;

use tracer_rt::plan::{Edit, Header, MAGIC, Plan};

use crate::binary::Image;
use crate::os::Memory;
use crate::os::process::Mapping;

/// The plans that a process has mapped. They stay there after their patches have been taken out.
pub struct PatchedCode {
    /// `None` where the system lets us probe the process but not read it.
    memory: Option<File>,
    /// The address and the bytes of each.
    plans: Vec<(u64, Vec<u8>)>,
}

impl PatchedCode {
    pub fn of(pid: u32, mappings: &[Mapping]) -> PatchedCode {
        let memory = Memory::open_to_read(pid).ok().map(|memory| memory.file);
        let read = |mapping: &Mapping| {
            let (start, len) = (mapping.addresses.start, mapping.addresses.end - mapping.addresses.start);
            let plan = match &memory {
                Some(memory) => read_plan(memory, start, len),
                None => mapping.paths(pid).iter().find_map(|path| {
                    let len = path.metadata().ok().filter(|status| status.is_file())?.len().min(len);
                    read_plan(&File::open(path).ok()?, 0, len)
                }),
            };
            Some((start, plan?))
        };
        let candidates = mappings.iter().filter(|mapping| mapping.is_code && mapping.offset == 0);
        PatchedCode { plans: candidates.filter_map(read).collect(), memory }
    }

    /// Whether any of `addresses` is patched. They are in `image`, which the process has loaded with `bias`.
    pub fn covers(&self, image: &Image, bias: u64, addresses: &[u64]) -> bool {
        self.plans.iter().any(|(plan_address, bytes)| {
            let Some(plan) = Plan::read(bytes) else { return false };
            let is_in_force = |edit: &Edit| self.has_edit(edit, bias, *plan_address);
            let is_trampoline = |edit: &Edit| edit.flags & Edit::TRAMPOLINE != 0;
            // A plan's file does not say which module it is for, but the bytes that it expects do.
            let is_over_probe = |edit: &Edit| {
                let start = u64::from(edit.address);
                let range = start..start + u64::from(edit.original_len);
                addresses.iter().any(|address| range.contains(address))
                    && plan.original(edit).is_some_and(|original| image.code(&range) == Some(original))
            };
            plan.functions.iter().any(|function| {
                let edits = plan.edits_of(function);
                // A trampoline stays for good. The other edits of a function are made and undone together.
                edits.iter().filter(|edit| is_over_probe(edit)).any(|edit| match is_trampoline(edit) {
                    true => is_in_force(edit),
                    false => edits.iter().any(|it| it.len > 0 && !is_trampoline(it) && is_in_force(it)),
                })
            })
        })
    }

    /// True also where there is no telling.
    fn has_edit(&self, edit: &Edit, bias: u64, plan_address: u64) -> bool {
        let Some(memory) = &self.memory else { return true };
        let len = usize::from(edit.len);
        if len > edit.replacement.len() {
            return true;
        }
        let expected = edit.relocated(plan_address.wrapping_sub(bias) as u32);
        let mut found = expected;
        memory.read_exact_at(&mut found[..len], bias.wrapping_add(edit.address.into())).is_err()
            || found == expected
    }
}

/// `None` unless a plan starts at `offset`.
fn read_plan(source: &File, offset: u64, len: u64) -> Option<Vec<u8>> {
    let mut magic = [0; MAGIC.len()];
    source.read_exact_at(&mut magic, offset + std::mem::offset_of!(Header, magic) as u64).ok()?;
    // Its tables are found by offsets of 32 bits.
    if magic != MAGIC || len > u32::MAX.into() {
        return None;
    }
    let mut bytes = vec![0; len as usize];
    source.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}
