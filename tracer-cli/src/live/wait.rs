//! What a thread can wait for.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wait {
    Lock {
        lock: Lock,
        has_timeout: bool,
    },
    Join {
        thread: Owner,
        has_timeout: bool,
    },
    /// `call` is the system call's name.
    Descriptors {
        call: &'static str,
        descriptors: Vec<Descriptor>,
    },
    /// `holder` is the process that took the lock.
    FileLock {
        descriptor: Descriptor,
        holder: Option<u32>,
    },
    /// Any of these. Empty if they are not known.
    Child {
        pids: Vec<u32>,
    },
    Sleep,
    Signal,
    SystemCall {
        number: i64,
    },
}

impl Wait {
    /// The one thread of the same process that can end it, if that is known.
    pub fn blocker(&self) -> Option<u32> {
        match self {
            Wait::Lock { lock: Lock { owner: Owner::Thread(tid), .. }, .. }
            | Wait::Join { thread: Owner::Thread(tid), .. } => Some(*tid),
            _ => None,
        }
    }

    pub fn has_timeout(&self) -> bool {
        matches!(self, Wait::Lock { has_timeout: true, .. } | Wait::Join { has_timeout: true, .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lock {
    pub kind: LockKind,
    pub address: u64,
    /// Such as `table` or `table+0x28`, if it is within a variable that has a symbol.
    pub symbol: Option<String>,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LockKind {
    Mutex,
    Rwlock,
    /// The lock of a `FILE`.
    Stdio,
    Condition,
    Semaphore,
    Barrier,
    Once,
    /// Any other word that a thread sleeps on.
    Futex,
}

impl LockKind {
    pub fn label(self) -> &'static str {
        match self {
            LockKind::Mutex => "mutex",
            LockKind::Rwlock => "rwlock",
            LockKind::Stdio => "stdio_lock",
            LockKind::Condition => "condition",
            LockKind::Semaphore => "semaphore",
            LockKind::Barrier => "barrier",
            LockKind::Once => "once",
            LockKind::Futex => "futex",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    Thread(u32),
    /// The lock is in shared memory.
    OtherProcess {
        pid: u32,
        tid: u32,
    },
    /// It has ended, or had the lock when its process forked this one. The id is the one that it knew itself by.
    Gone(u32),
    /// A rwlock does not record who they are.
    Readers,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Descriptor {
    pub number: u32,
    /// A path, or such as `pipe:[1234]` or `TCP 127.0.0.1:80, listening`. `None` if it has been closed.
    pub target: Option<String>,
}
