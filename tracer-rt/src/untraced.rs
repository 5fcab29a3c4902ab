//! The log entry for code whose hooks may not reach the shim.
//!
//! The shim only notes what the loader has done. A reader looks into the files, and decides whether to warn.

use crate::log::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The module was loaded with `RTLD_DEEPBIND`.
    DeepBind = 1,
    /// The module is in another of the loader's namespaces, as after `dlmopen`.
    Namespace = 2,
    /// The module is bound to the hooks that `provider` defines.
    OtherHooks = 3,
    /// The program was started with the shim in its environment, which the loader may have ignored.
    Started = 4,
    /// The program was started without the shim or the run in its environment.
    StartedOutside = 5,
}

/// For a program, its path follows these fields.
#[derive(Clone, Copy, Debug)]
pub struct Untraced {
    pub cause: Cause,
    /// The ids of files in the log, or 0.
    pub module: u32,
    pub provider: u32,
}

impl Untraced {
    pub const WORDS: usize = 2;

    pub fn encode(self) -> [[u8; 8]; Self::WORDS] {
        [self.cause as u64, u64::from(self.provider) << 32 | u64::from(self.module)].map(u64::to_le_bytes)
    }

    /// `None` for a cause that a later version has added.
    pub fn decode(entry: &Entry) -> Option<Untraced> {
        let causes =
            [Cause::DeepBind, Cause::Namespace, Cause::OtherHooks, Cause::Started, Cause::StartedOutside];
        let cause = causes.into_iter().find(|&cause| cause as u64 == entry.word(0))?;
        Some(Untraced { cause, module: entry.word(1) as u32, provider: (entry.word(1) >> 32) as u32 })
    }
}
