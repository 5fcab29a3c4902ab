use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::output::{self, say};
use super::reading::{self, Paths, Reading};
use super::selecting::{Patching, Throttling};
use crate::analysis::tree::Labels;
use crate::analysis::weight::Weight;
use crate::export::flamegraph::Picture;
use crate::kernel::ObserverConfig;
use crate::record::Options;
use crate::select::Query;
use crate::text::{self, counted, quoted};
use crate::trace::{Names, caveats, omissions};

const NOTHING_TO_DRAW: &str =
    "there is nothing to draw: no selected call has any weight; loosen the selectors";

/// Draw a flamegraph, of a trace or of a program that it runs
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli flamegraph -- ./program input.txt     # record into tracer.data, then draw
  tracer-cli flamegraph --patch -- python3 script.py
  tracer-cli flamegraph --focus parse -o parse.svg
  tracer-cli flamegraph --reverse                  # where the time is spent, and who asked for it
  tracer-cli flamegraph --weight wait -- ./server  # the time off the CPU
  tracer-cli flamegraph --chart --from 1.2s --to 1.3s")]
pub struct Arguments {
    /// The picture to write; - is stdout
    #[arg(short, long, value_name = "FILE.svg", default_value = "flamegraph.svg")]
    output: PathBuf,
    /// Start from the functions that spent the time, and show their callers
    #[arg(long)]
    reverse: bool,
    /// Show calls in the order of time, and do not merge them
    #[arg(long, conflicts_with_all = ["reverse", "weight"])]
    chart: bool,
    /// The heading [default: the command line]
    #[arg(long)]
    title: Option<String>,
    #[command(flatten)]
    paths: Paths,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    patching: Patching,
    #[command(flatten)]
    throttling: Throttling,
    /// A program to record first, into TRACE, and its arguments
    #[arg(last = true, value_name = "PROGRAM", help_heading = None)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn run(self) -> Result<i32> {
        if self.command.is_empty() {
            let muting = self.throttling.muting();
            ensure!(
                !muting.throttles() && !muting.no_patch,
                "--budget, --throttle and --no-patch work while recording, so they need `-- PROGRAM`"
            );
            ensure!(
                self.patching.wanted().is_nothing(),
                "--patch and --library-calls work while recording, so they need `-- PROGRAM`"
            );
            return self.reading.run(|query, names| self.draw(query, names)).map(|()| 0);
        }
        let role = "the trace to write; for that, put it before --patch";
        self.patching.refuse_detached_pattern(self.reading.path().as_os_str(), role)?;
        let search = self.reading.debug_files.search()?;
        let (output, command) = (self.reading.path().to_owned(), self.command.clone());
        let options = Options {
            output,
            command,
            search: search.clone(),
            muting: self.throttling.muting(),
            patches: self.patching.wanted(),
            observer_config: ObserverConfig {
                switches: self.paths.weight == Weight::Wait,
                ..ObserverConfig::default()
            },
            ..Options::default()
        };
        let (status, trace) = super::record::run_program(options, &search, false)?;
        match trace.filter(|trace| caveats::why_empty(trace).is_none()) {
            Some(mut trace) => {
                self.reading.add_inlines(&mut trace)?;
                self.reading
                    .run_on(&trace, |query| self.draw(query, &self.reading.names(&trace)))
                    .map(|()| status)
            }
            None => Ok(if status == 0 { 1 } else { status }),
        }
    }

    fn draw(&self, query: &Query, names: &Names) -> Result<()> {
        let (trace, span) = (query.trace, query.span());
        ensure!(
            !(self.chart && trace.has_only_samples()),
            "--chart draws calls, and the trace has only samples; leave it out"
        );
        let weight = reading::choose_weight(self.paths.weight, trace)?;
        let mut command = trace.run.command.join(" ");
        command.truncate(command.floor_char_boundary(120));
        let mut facts = vec![format!(
            "{} over {}",
            counted(query.threads.len() as u64, "thread"),
            text::duration(span.end - span.start)
        )];
        facts.extend((trace.lost() > 0).then(|| format!("{} lost", counted(trace.lost(), "event"))));
        let throttled = omissions::throttled(trace).len() as u64;
        facts.extend((throttled > 0).then(|| format!("{} throttled", counted(throttled, "function"))));
        facts.extend(query.compensation_ps.map(|_| "hook cost subtracted".into()));
        let estimated = if weight.is_sampled(trace) { ", estimated from samples" } else { "" };
        facts.push(format!("width is {}{estimated}", weight.meaning()));
        let labels = Labels::new(query, names);
        let mut picture = Picture {
            title: self.title.as_ref().unwrap_or(&command),
            subtitle: facts.join(", "),
            weight,
            labels: &labels,
        };
        if self.chart {
            let mut query = query.clone();
            query.rules.min_duration = query.rules.min_duration.max(Picture::chart_resolution(&query));
            picture.subtitle += &format!(
                ", in order; calls under {} count as their callers",
                text::duration(query.rules.min_duration)
            );
            output::write_file(&self.output, |out| {
                let drawn =
                    picture.chart(&query, reading::max_depth(&query), out).context(NOTHING_TO_DRAW)?;
                drawn?.into_iter().for_each(output::warn);
                Ok(())
            })?;
        } else {
            let tree = reading::call_tree(query, weight, self.paths.per_thread);
            reading::advise_on_weight(query, weight, &tree);
            ensure!(tree.nodes.iter().any(|node| weight.of(node) > 0), NOTHING_TO_DRAW);
            output::write_file(&self.output, |out| {
                picture.graph(&tree, self.reverse, out)?.into_iter().for_each(output::warn);
                Ok(())
            })?;
        }
        if !output::is_stdout(&self.output) {
            say(format!("wrote {}; open it in a browser", quoted(&self.output)));
        }
        Ok(())
    }
}
