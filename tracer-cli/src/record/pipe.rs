//! `--pipe`: follows the trace's file and feeds it to a command. A slow command never holds up the program.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::process::{Child, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use crossbeam::channel::{RecvTimeoutError, Sender, unbounded};
use tracer_rt::settings::BLOCKS_FILE;

use crate::os::{self, Signals};

pub struct Pipe {
    command: Child,
    /// Dropping it tells the follower that the file is complete.
    writing: Sender<()>,
    follower: JoinHandle<std::io::Result<()>>,
}

impl Pipe {
    pub fn start(line: &OsStr, trace: &Path) -> Result<Pipe> {
        let mut file = File::open(trace.join(BLOCKS_FILE))?;
        let mut command =
            os::shell(line).stdin(Stdio::piped()).spawn().context("cannot start the --pipe command")?;
        let mut input = command.stdin.take().context("the --pipe command has no input")?;
        let (writing, written) = unbounded();
        let follower = std::thread::spawn(move || {
            loop {
                let complete =
                    written.recv_timeout(Duration::from_millis(10)) != Err(RecvTimeoutError::Timeout);
                std::io::copy(&mut file, &mut input)?;
                if complete {
                    return Ok(());
                }
            }
        });
        Ok(Pipe { command, writing, follower })
    }

    /// Waits until the command has taken all of the trace and ended.
    pub fn finish(mut self, signals: &Signals, say: &dyn Fn(&str)) -> Result<()> {
        drop(self.writing);
        let (start, mut said) = (Instant::now(), false);
        let status = loop {
            if let Some(status) = self.command.try_wait()? {
                break status;
            }
            if signals.take_interrupt() {
                self.command.kill()?;
            }
            if start.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut said, true) {
                say("waiting for the --pipe command to take the rest of the trace (Ctrl-C gives up)");
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        if !status.success() || !matches!(self.follower.join(), Ok(Ok(()))) {
            bail!("the --pipe command did not take the whole trace ({status}); the local one is complete");
        }
        Ok(())
    }
}
