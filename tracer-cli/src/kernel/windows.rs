//! Refuses to observe.

use anyhow::{Result, bail};
use tracer_rt::clock::Reading;
use tracer_rt::region::Region;

use crate::binary::Search;
use crate::kernel::{Event, Notice, ObserverConfig, Tracee};

/// There is never one.
pub struct Observer(std::convert::Infallible);

impl Observer {
    pub fn new(_: &ObserverConfig, _: Tracee, _: &Search) -> Result<Result<Observer, String>> {
        bail!("--probe, --sample, --sched and --kernel-stacks only work on Linux")
    }

    pub fn follow(&mut self, _: &ObserverConfig, _: Tracee) -> Result<(), String> {
        match self.0 {}
    }

    /// # Safety
    /// It cannot be called.
    pub unsafe fn join(&mut self, _: &Region) {}

    pub fn started(&self, _: u32) {}

    pub fn take_events(&mut self) -> (Vec<Event>, Reading) {
        match self.0 {}
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        match self.0 {}
    }

    pub fn lost(&self) -> u64 {
        match self.0 {}
    }

    pub fn lost_samples(&self) -> u64 {
        match self.0 {}
    }

    pub fn uses_nested_ids(&self) -> bool {
        match self.0 {}
    }

    pub fn sample_hz(&self) -> Option<u32> {
        match self.0 {}
    }

    pub fn stop(&mut self) {}
}
