//! What threads do that links them to others: waits, releases, and work that is handed over.
//!
//! Each is a [mark](crate::mark) of one slot.

use crate::record::ADDRESS_MASK;

/// An enum that is stored as its place in `ALL`, so a new variant goes at the end.
pub trait Labelled: Copy + PartialEq + 'static {
    /// Each variant, with its name in the exports and in JSON.
    const ALL: &'static [(Self, &'static str)];

    fn code(self) -> u32;

    fn from_code(code: u32) -> Option<Self> {
        Self::ALL.get(code as usize).map(|&(variant, _)| variant)
    }

    fn label(self) -> &'static str {
        Self::ALL[self.code() as usize].1
    }

    fn labelled(label: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, known)| *known == label).map(|&(variant, _)| variant)
    }
}

macro_rules! labelled {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $label:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl Labelled for $name {
            const ALL: &'static [(Self, &'static str)] = &[$(($name::$variant, $label),)*];

            fn code(self) -> u32 {
                self as u32
            }
        }
    };
}

labelled! {
    /// What a thread can wait for.
    WaitKind {
        Mutex = "mutex",
        Rwlock = "rwlock",
        Condition = "condition",
        Semaphore = "semaphore",
        /// The end of a thread, whose id stands in for an address.
        Join = "join",
        Futex = "futex",
    }
}

labelled! {
    /// How a wait ended.
    WaitOutcome {
        /// It got the lock, or was woken.
        Succeeded = "succeeded",
        TimedOut = "timed_out",
        /// By a signal.
        Interrupted = "interrupted",
        /// The thread was cancelled, or a signal handler jumped out of the wait.
        Cancelled = "cancelled",
        /// It got a robust mutex whose owner had ended.
        OwnerDied = "owner_died",
        /// The call returned an error, or found that there was nothing to wait for.
        Failed = "failed",
    }
}

labelled! {
    /// What is handed from one thread to another.
    FlowKind {
        /// From `tracer_flow_begin`.
        Job = "job",
        Thread = "thread",
        Fork = "fork",
    }
}

impl WaitKind {
    /// Whether threads hold it, so that whoever releases it has kept the waiters waiting.
    pub fn is_held(self) -> bool {
        matches!(self, WaitKind::Mutex | WaitKind::Rwlock)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTarget {
    pub kind: WaitKind,
    pub address: u64,
    /// Other processes can use it too, at addresses of their own.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkMark {
    /// `owner` is the id of the thread that the lock itself names, or 0.
    WaitBegin {
        target: WaitTarget,
        owner: u32,
    },
    WaitEnd {
        target: WaitTarget,
        outcome: WaitOutcome,
    },
    /// The thread is about to unlock or signal what others wait for, which lets at most `wakes` of them go on.
    Release {
        address: u64,
        wakes: u16,
    },
    FlowBegin {
        kind: FlowKind,
        id: u64,
    },
    FlowEnd {
        kind: FlowKind,
        id: u64,
    },
}

/// Stands for any number of waiters.
pub const WAKES_ALL: u16 = u16::MAX;

const WAIT_BEGIN: u32 = 0;
const WAIT_END: u32 = 1;
const RELEASE: u32 = 2;
const FLOW_BEGIN: u32 = 3;
const FLOW_END: u32 = 4;

impl LinkMark {
    /// A slot's 22 bits of `aux` and its value. From the lowest bit on, `aux` has 3 bits for the variant, 4 for a kind, 1
    /// for sharing, and the high 14 of a number whose low 16 are above the address.
    #[inline]
    pub fn encode(self) -> (u32, u64) {
        let pack = |variant: u32, address: u64, number: u32| {
            (variant | (number >> 16 & 0x3fff) << 8, address & ADDRESS_MASK | u64::from(number) << 48)
        };
        let wait = |variant: u32, target: WaitTarget, number| {
            pack(variant | target.kind.code() << 3 | u32::from(target.is_shared) << 7, target.address, number)
        };
        match self {
            LinkMark::WaitBegin { target, owner } => wait(WAIT_BEGIN, target, owner),
            LinkMark::WaitEnd { target, outcome } => wait(WAIT_END, target, outcome.code()),
            LinkMark::Release { address, wakes } => pack(RELEASE, address, wakes.into()),
            LinkMark::FlowBegin { kind, id } => (FLOW_BEGIN | kind.code() << 3, id),
            LinkMark::FlowEnd { kind, id } => (FLOW_END | kind.code() << 3, id),
        }
    }

    pub fn decode(aux: u32, value: u64) -> Option<LinkMark> {
        let (kind, address, number) =
            (aux >> 3 & 0xf, value & ADDRESS_MASK, aux >> 8 << 16 | (value >> 48) as u32);
        let target =
            || Some(WaitTarget { kind: WaitKind::from_code(kind)?, address, is_shared: aux & 1 << 7 != 0 });
        Some(match aux & 7 {
            WAIT_BEGIN => LinkMark::WaitBegin { target: target()?, owner: number },
            WAIT_END => LinkMark::WaitEnd { target: target()?, outcome: WaitOutcome::from_code(number)? },
            RELEASE => LinkMark::Release { address, wakes: number as u16 },
            FLOW_BEGIN => LinkMark::FlowBegin { kind: FlowKind::from_code(kind)?, id: value },
            FLOW_END => LinkMark::FlowEnd { kind: FlowKind::from_code(kind)?, id: value },
            _ => return None,
        })
    }
}
