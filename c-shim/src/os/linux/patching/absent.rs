//! Stands in for patching on a CPU that has no planner.

pub fn patch_at_start() {}

pub fn patch_after_load() {}

pub fn forget_unloaded_modules() {}

pub fn is_in_stub(_address: u64) -> bool {
    false
}

pub fn is_patched(_address: u64) -> bool {
    false
}
