//! The notes that link a thread to others. [`crate::analysis::links`] joins them into waits and flows.

use serde::{Deserialize, Serialize};
pub use tracer_rt::links::{FlowKind, Labelled, WAKES_ALL, WaitKind, WaitOutcome};

/// What a thread waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lock {
    #[serde(with = "by_code")]
    pub kind: WaitKind,
    /// In the waiter's process. For a join, it is the id of the other thread.
    pub address: u64,
    /// Other processes may use it too. glibc says that of every robust mutex.
    pub is_shared: bool,
    /// The symbol of the global or static variable that it is in, and how far into that it is.
    pub variable: Option<(Box<str>, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// `owner` is the id of the thread that the lock itself named as its holder.
    WaitBegin { lock: Box<Lock>, owner: Option<u32> },
    WaitEnd {
        lock: Box<Lock>,
        #[serde(with = "by_code")]
        outcome: WaitOutcome,
    },
    /// The thread was last seen here, and had not come back from its wait.
    StillWaiting,
    /// It is about to unlock or signal what another thread waits for, which lets at most `wakes` of them go on.
    Release { address: u64, wakes: u16 },
    /// It has been blocked for the last `blocked_ns`, and the kernel says that this thread woke it `ago_ns` ago.
    Woken { pid: u32, tid: u32, blocked_ns: u64, ago_ns: u64 },
    FlowBegin {
        #[serde(with = "by_code")]
        kind: FlowKind,
        id: u64,
    },
    FlowEnd {
        #[serde(with = "by_code")]
        kind: FlowKind,
        id: u64,
    },
    /// Any of these may be missing since the thread's last.
    Gap,
}

impl Link {
    /// Whether it comes from `--locks` or `tracer.h`. The others are recorded unasked, and lists of calls leave them out.
    pub fn is_asked_for(&self) -> bool {
        match self {
            Link::WaitBegin { .. } | Link::WaitEnd { .. } | Link::StillWaiting | Link::Release { .. } => true,
            Link::FlowBegin { .. } | Link::FlowEnd { .. } => !self.is_of_creation(),
            Link::Woken { .. } | Link::Gap => false,
        }
    }

    /// Whether it is a side of the flow into a new thread or process.
    pub fn is_of_creation(&self) -> bool {
        matches!(self, Link::FlowBegin { kind, .. } | Link::FlowEnd { kind, .. } if *kind != FlowKind::Job)
    }
}

impl Lock {
    /// Such as `table+0x28`, if it is in a variable that has a symbol.
    pub fn symbol(&self) -> Option<String> {
        let (symbol, offset) = self.variable.as_ref()?;
        let name = crate::text::demangle::Spellings::short_of(symbol);
        Some(if *offset == 0 { name } else { format!("{name}+{offset:#x}") })
    }

    /// Such as `mutex index_lock` or `the end of thread 12`. It is not yet safe to print.
    pub fn describe(&self) -> String {
        match (self.kind, self.symbol()) {
            (WaitKind::Join, _) => format!("the end of thread {}", self.address),
            (kind, Some(symbol)) => format!("{} {symbol}", kind.label()),
            (kind, None) => format!("{} {:#x}", kind.label(), self.address),
        }
    }
}

mod by_code {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Labelled;

    pub fn serialize<S: Serializer>(value: &impl Labelled, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u32(value.code())
    }

    pub fn deserialize<'de, T: Labelled, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
        T::from_code(u32::deserialize(input)?).ok_or_else(|| D::Error::custom("an unknown variant"))
    }
}
