//! The imported functions that matter to the search for sites.

use tracer_rt::settings::{ENTRY_HOOK, EXIT_HOOK};

use super::Hook;
use crate::binary::Image;

pub const HOOKS: [(&str, Hook); 2] = [(ENTRY_HOOK, Hook::Enter), (EXIT_HOOK, Hook::Exit)];

/// What follows a call of one of these is not reached from it.
const NEVER_RETURN: [&str; 17] = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
    "_Unwind_Resume",
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_bad_cast",
    "__cxa_call_unexpected",
    "__cxa_throw_bad_array_new_length",
    "_ZSt9terminatev",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Callee {
    Hook(Hook),
    NeverReturns,
    Other,
}

/// What a call through this entry of the offset table reaches.
pub fn callee_in_slot(image: &Image, slot: u64) -> Callee {
    let Some(name) = image.import(slot) else { return Callee::Other };
    let is_throw_helper = name.starts_with("_ZSt") && name.contains("__throw_");
    match HOOKS.iter().find(|(hook, _)| *hook == name) {
        Some((_, hook)) => Callee::Hook(*hook),
        None if is_throw_helper || NEVER_RETURN.contains(&name) => Callee::NeverReturns,
        None => Callee::Other,
    }
}
