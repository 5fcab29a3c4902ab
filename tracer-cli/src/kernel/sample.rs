//! A sample on its way from the kernel to its place among a thread's calls.
#![allow(dead_code, reason = "a system that has no observer makes and reads none of this")]

use std::sync::Arc;

use crate::binary::Image;
use crate::binary::unwinder::MachineFrame;
use crate::trace::{Module, SampledFrame};

/// A file that some process has mapped as code.
pub struct CodeFile {
    /// Unique among the files of a run.
    pub id: u32,
    pub module: Module,
    pub image: Arc<Image>,
}

/// The function that a frame was running.
#[derive(Clone)]
pub enum SampledCode {
    /// The addresses, of the function and of the instruction, are as `nm` prints them.
    InFile { file: Arc<CodeFile>, function: u64, address: u64 },
    /// An address in the process, in memory that no program or library has been loaded to.
    Generated(u64),
    /// Code whose functions cannot be told apart, such as that of a file which is gone.
    Unnamed(Arc<str>),
    /// One of the kernel's functions, or any of them if the name is empty.
    Kernel(Arc<str>),
}

/// All the frames that unwinding has found, of which the thread's open calls will take the outer ones' place.
#[derive(Clone)]
pub struct UnwoundSample<Code = SampledFrame> {
    pub ns: u64,
    /// Innermost first. The kernel's frames have no place on the program's stack.
    pub frames: Vec<(Code, Option<MachineFrame>)>,
    /// Unwinding has stopped before the thread's first function.
    pub lacks_callers: bool,
    /// The thread was in a hook or a stub.
    pub is_overhead: bool,
}

impl<Code> UnwoundSample<Code> {
    pub fn overhead(ns: u64) -> Self {
        UnwoundSample { ns, frames: Vec::new(), lacks_callers: false, is_overhead: true }
    }

    pub fn map<New>(self, mut convert: impl FnMut(Code) -> New) -> UnwoundSample<New> {
        let UnwoundSample { ns, frames, lacks_callers, is_overhead } = self;
        let frames = frames.into_iter().map(|(code, place)| (convert(code), place)).collect();
        UnwoundSample { ns, frames, lacks_callers, is_overhead }
    }
}
