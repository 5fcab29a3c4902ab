//! What the kernel reports of a program, as one type of event: probes and context switches. Only Linux has them.

mod event;
#[cfg(target_os = "linux")]
mod linux;
mod listener;
pub mod options;
mod queues;
#[cfg(windows)]
mod windows;

pub use event::*;
#[cfg(target_os = "linux")]
pub use linux::Observer;
pub use listener::Listener;
pub use queues::{FunctionIds, OffCpu, QueueId, RinglessThread, ThreadEvent, ThreadEventKind, ThreadQueues};
#[cfg(windows)]
pub use windows::Observer;
