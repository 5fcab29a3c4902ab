//! How a program ended, or why it never began.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::text::quoted;

/// Traces store it, so its variants keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Exited(i32),
    /// `main_thread` says whether that was the thread which got the signal, where the system tells.
    Killed {
        signal: u32,
        main_thread: Option<bool>,
    },
}

/// The program could not be started.
#[derive(Debug)]
pub struct NotStarted {
    name: String,
    cause: std::io::Error,
}

impl NotStarted {
    pub fn new(program: &std::ffi::OsStr, cause: std::io::Error) -> NotStarted {
        NotStarted { name: quoted(Path::new(program)), cause }
    }

    /// As a shell would exit.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl std::fmt::Display for NotStarted {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "cannot run {}: {}", self.name, self.cause)
    }
}

impl std::error::Error for NotStarted {}
