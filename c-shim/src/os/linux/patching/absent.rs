//! Stands in for patching on a CPU that has no planner.

pub fn patch_at_start() {
    let variable = tracer_rt::settings::PLAN_VARIABLE;
    if super::environment::get(variable).is_some() {
        crate::os::complain(format_args!("ignoring {variable}: plans only work on x86-64"));
    }
}

pub fn patch_after_load() {}

pub fn forget_unloaded_modules() {}

pub fn expect_seccomp_filter() {}

pub fn is_in_stub(_address: u64) -> bool {
    false
}

pub fn is_patched(_address: u64) -> bool {
    false
}
