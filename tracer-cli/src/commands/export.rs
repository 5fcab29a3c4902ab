use std::path::PathBuf;

use anyhow::Result;

use super::output;
use super::reading::{self, Reading};
use crate::analysis::tree::Labels;
use crate::export::folded::{self, Weight};

/// Write a trace in another tool's format
#[derive(clap::Args)]
#[command(after_help = "Example:
  tracer-cli export --format folded --weight calls -o - | sort -k2 -n | tail")]
pub struct Arguments {
    #[arg(long, value_enum)]
    format: Format,
    /// Where to write; - is stdout
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A line for each path, as flamegraph tools take
    Folded,
}

/// The options of folded stacks and flamegraphs.
#[derive(clap::Args)]
pub struct Paths {
    /// What a path weighs
    #[arg(long, value_enum, default_value_t)]
    pub weight: Weight,
    /// Put each process and thread at the root, instead of adding them up
    #[arg(long)]
    pub per_thread: bool,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.run(|query, names| match self.format {
            Format::Folded => {
                self.paths.weight.check(query.trace)?;
                let (tree, labels) =
                    (reading::call_tree(query, self.paths.per_thread), Labels::new(query, names));
                output::write_file(&self.output, |out| {
                    Ok(folded::write(&tree, &labels, self.paths.weight, 0, out)?)
                })
            }
        })
    }
}
