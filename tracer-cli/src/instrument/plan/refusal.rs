//! Why a function is left alone.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Refusal {
    NoUnwindData,
    Undecodable,
    SharedCode,
    FallsThrough,
    UnknownJump,
    IrregularFrame,
    Unsupported,
    NoRoom,
    Unwinder,
    NeverReturnsNormally,
}

impl Refusal {
    /// Its name in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Refusal::NoUnwindData => "no_unwind_data",
            Refusal::Undecodable => "undecodable",
            Refusal::SharedCode => "shared_code",
            Refusal::FallsThrough => "falls_through",
            Refusal::UnknownJump => "unknown_jump",
            Refusal::IrregularFrame => "irregular_frame",
            Refusal::Unsupported => "unsupported_instruction",
            Refusal::NoRoom => "no_room",
            Refusal::Unwinder => "unwinder",
            Refusal::NeverReturnsNormally => "switches_context",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Refusal::NoUnwindData => "it has no unwind data that can be read",
            Refusal::Undecodable => "it has data among its code, or jumps into an instruction",
            Refusal::SharedCode => "it shares code with another function",
            Refusal::FallsThrough => "it runs on past its end",
            Refusal::UnknownJump => "it has a jump whose targets cannot be listed",
            Refusal::IrregularFrame => "it switches stacks, or leaves with its frame still there",
            Refusal::Unsupported => "it has a transaction, a restartable sequence or a far jump",
            Refusal::NoRoom => "there is no room for a jump at its entry or at an exit",
            Refusal::Unwinder => "it tells the unwinder where an exception lands",
            Refusal::NeverReturnsNormally => "it goes on in another context, as longjmp does",
        }
    }
}

/// Why a whole binary is left alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModuleRefusal {
    OtherSystem,
    /// The language or option that makes it so.
    MovesStacks(&'static str),
    Loader,
    Unwinder,
    Shim,
    HasHooks,
    TooLarge,
    Damaged,
    NoUnwindData,
}

impl std::fmt::Display for ModuleRefusal {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            ModuleRefusal::OtherSystem => "only binaries for Linux on x86-64 can be patched",
            ModuleRefusal::MovesStacks(runtime) => {
                return write!(
                    out,
                    "it is built with {runtime}, whose stacks move or have no room for a hook"
                );
            }
            ModuleRefusal::Loader => "it is the dynamic loader, which runs before threads have their storage",
            ModuleRefusal::Unwinder => "it is the unwinder, which leaves its own frames without returning",
            ModuleRefusal::Shim => "it has the shim linked in",
            ModuleRefusal::HasHooks => "it has hooks, which trace it already",
            ModuleRefusal::TooLarge => "it spans more than 1 GiB, which is too far for a jump to a stub",
            ModuleRefusal::Damaged => "its section headers are missing, or do not agree with its segments",
            ModuleRefusal::NoUnwindData => {
                "it has no unwind data; build it without -fno-asynchronous-unwind-tables"
            }
        })
    }
}
