//! A patched function's call ends where it jumps to another, which surprises whoever times it.

use object::Architecture;

use super::Binaries;
use super::x86_64::decode;
use super::x86_64::exits::{Exit, Outline};
use crate::text::{printable, shell_word};
use crate::trace::{Function, NameStyle, Names, Place, Trace};

/// A pattern can match any number of functions, and one example is enough.
const MOST_TRIED: usize = 20;

impl Binaries {
    /// Tells of the first of `functions` that has a tail call to another function of the trace.
    pub fn remark_on_tail_calls<'a>(
        &mut self,
        trace: &Trace,
        functions: impl Iterator<Item = &'a Function>,
    ) -> Option<String> {
        functions.take(MOST_TRIED).find_map(|function| {
            let target = self.tail_call_of(trace, function)?;
            let [name, target] = [function, target].map(|it| Names::of_one(trace, it, NameStyle::Short));
            Some(format!(
                "{} can end by jumping to {}, whose time is then not part of its own; for that time, name {}",
                printable(&name),
                printable(&target),
                shell_word(&target)
            ))
        })
    }

    fn tail_call_of<'t>(&mut self, trace: &'t Trace, function: &Function) -> Option<&'t Function> {
        let Place::Module { module, offset } = function.place else { return None };
        let image = &self.get(module, trace.module_of(function)?).ok()?.image;
        // With hooks, a function's exit is recorded after all that it calls.
        if !image.is_elf
            || image.architecture != Architecture::X86_64
            || image.has_hooks()
            || image.file.has_shim()
        {
            return None;
        }
        let exits = Outline::of(image, image.function_at(offset)?).ok()?.exits;
        exits.into_iter().filter(|(_, exit)| matches!(exit, Exit::Jump(_))).find_map(|(address, _)| {
            let jump = decode(image, &(address..u64::MAX)).next()?;
            let place = Place::Module { module, offset: jump.near_branch_target() };
            trace.functions.iter().find(|target| target.place == place)
        })
    }
}
