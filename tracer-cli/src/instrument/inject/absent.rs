//! Refuses, on a system that has no injection.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, bail};
use tracer_rt::region::Region;

use crate::binary::Search;
use crate::trace::Module;

pub enum Target {}

impl Target {
    pub fn open(_: u32, _: &Search) -> Result<Target> {
        bail!("that only works on x86-64 Linux")
    }

    pub fn trusted_seccomp_filters(&self) -> u32 {
        match *self {}
    }

    pub fn modules(&self) -> Vec<(Module, bool)> {
        match *self {}
    }

    pub fn attach(&mut self, _: &File) -> Result<Duration> {
        match *self {}
    }
}

pub fn clean_up(_: u32, _: &Search) -> Result<bool> {
    Ok(false)
}

pub fn let_go_of_run(target: Target, _: &Region, _: &Search) -> (Duration, Vec<String>) {
    match target {}
}
