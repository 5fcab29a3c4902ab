//! Refuses, on a system whose processes cannot be looked into.

use anyhow::{Result, bail};

use super::Process;
use crate::binary::Search;
use crate::trace::NameStyle;

pub fn look(_pid: u32, _: &Search, _: NameStyle) -> Result<Process> {
    bail!("that only works on x86-64 Linux; run it with the shim, and give the path of its trace")
}
