//! Finds the calls of the hooks in a binary's code, and proves whose each one is.
//!
//! A hook's first argument is a constant: the function that is entered or left. But compilers keep it in
//! registers and stack slots for long stretches, and merge the calls of different inlined functions into one
//! instruction. So the value is followed along every path, and a site has an owner only if all paths agree.
//!
//! Addresses are as `nm` prints them. Nothing here touches a process.

mod callee;
mod x86_64;

use object::Architecture;

pub use callee::{Callee, callee_in_slot};

use super::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Enter,
    Exit,
}

/// The function that a site reports, on every path that reaches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Address(u64),
    /// Whichever the loader puts into this entry of the global offset table. It may be in another module.
    Slot(u64),
}

/// An instruction that calls a hook, or jumps to one.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: u64,
    pub hook: Hook,
    /// `None` if it serves several functions, or there is no telling.
    pub owner: Option<Owner>,
    pub patch: Option<Patch>,
}

/// Changes an instruction's first byte alone, so that a thread which is about to run it sees either the old
/// instruction or the new one.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    bytes: [u8; 6],
    len: u8,
    pub replacement: u8,
}

impl Patch {
    /// The whole instruction, as the file has it.
    pub fn original(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// The sites by address. The error says why they cannot be found in a binary of this kind.
pub fn find(image: &Image) -> Result<Vec<Site>, &'static str> {
    match image.architecture {
        _ if !image.is_elf => Err("only the code of ELF files can be read for hook calls"),
        _ if image.file.has_shim() => {
            Err("the shim is linked in statically, and calls of it are not looked for")
        }
        _ if !callee::HOOKS.iter().any(|(hook, _)| image.imports(hook)) => Ok(Vec::new()),
        Architecture::X86_64 => Some(x86_64::find(image))
            .filter(|sites| !sites.is_empty())
            .ok_or("no direct call of a hook was found, as with -mcmodel=large"),
        _ => Err("only x86-64 code can be read for hook calls"),
    }
}
