use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;

use super::output;
use crate::binary::resolvers;
use crate::instrument::compiler::{self, Invocation};
use crate::os::NotStarted;
use crate::text;

/// Run gcc, gfortran or clang with the flags that suit tracing best
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli cc clang -O2 program.c -o program
  make CC='tracer-cli cc gcc' CXX='tracer-cli cc g++'
  cmake -B build -DCMAKE_C_COMPILER_LAUNCHER='tracer-cli;cc' \\
                 -DCMAKE_CXX_COMPILER_LAUNCHER='tracer-cli;cc'

clang gets hooks in the functions that are left after inlining, and gcc in all but those of system
headers. Both get -g, unless the arguments choose a level.")]
pub struct Arguments {
    /// Print the command, and do not run it
    #[arg(long)]
    dry_run: bool,
    /// The compiler and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMPILER")]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn run(self) -> Result<i32> {
        let Invocation { command, linked_file, warning } = compiler::with_hooks(&self.command)?;
        warning.into_iter().for_each(output::warn);
        if self.dry_run {
            let words = command.iter().map(|word| text::quoted(word.as_ref()));
            output::print(|out| Ok(writeln!(out, "{}", words.collect::<Vec<_>>().join(" "))?))?;
            return Ok(0);
        }
        let status = Command::new(&command[0]).args(&command[1..]).status();
        let status = status.map_err(|cause| NotStarted::new(&command[0], cause))?;
        anyhow::ensure!(status.code().is_some(), "the compiler ended with {status}");
        if let Some(file) = linked_file
            && status.success()
        {
            resolvers::warnings(&file).into_iter().for_each(output::warn);
        }
        Ok(status.code().unwrap_or(1))
    }
}
