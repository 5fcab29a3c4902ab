use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::output::{self, Progress, say};
use super::reading::Reading;
use crate::text::quoted;
use crate::view::{Routes, Server};

/// Explore a trace in the browser: a timeline, a flamegraph, functions and their source
#[derive(clap::Args)]
#[command(mut_arg("compensate", |refused| refused.hide(true)))]
#[command(after_help = "Examples:
  tracer-cli view
  tracer-cli view --source-dir ~/project --hide 'std::*'
  ssh -tL 8000:localhost:8000 host tracer-cli view --port 8000     # a trace on another machine

It prints the page's address, which has a secret token in it, and serves this machine alone until Ctrl-C.")]
pub struct Arguments {
    /// The port to listen on [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Show sources from under this folder, and no others
    #[arg(long, value_name = "DIR", default_value = ".")]
    source_dir: PathBuf,
    /// Do not start a browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    reading: Reading,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        self.reading.selectors.need_true_times()?;
        let sources = self.source_dir.canonicalize().ok().filter(|folder| folder.is_dir());
        let sources = sources.with_context(|| {
            format!("{} is not a folder; --source-dir takes one", quoted(&self.source_dir))
        })?;
        let server = Server::bind(self.port)?;
        // The server runs until the process ends, so these are needed for ever.
        let trace = &*Box::leak(Box::new(self.reading.open()?));
        let names = &*Box::leak(Box::new(self.reading.names(trace)));
        let query = self.reading.selectors.query(trace)?;
        let progress = Progress::new(query.work());
        let routes = Routes::new(query, &|events| progress.advance(events), names, sources);

        output::write_file(Path::new("-"), |out| Ok(writeln!(out, "{}", server.address())?))?;
        say("serving that page; Ctrl-C stops");
        let at_the_machine = std::io::stdout().is_terminal() && std::env::var_os("SSH_CONNECTION").is_none();
        if at_the_machine && !self.no_open && start_browser(&server.address()).is_err() {
            say("no browser could be started; open the address yourself");
        }
        server.run(routes)
    }
}

/// Other users can read a command line, so the browser gets the token through a private file.
fn start_browser(address: &str) -> std::io::Result<()> {
    let mut page = tempfile::Builder::new().prefix("tracer-view-").suffix(".html").tempfile()?;
    write!(page, r#"<!doctype html><meta http-equiv="refresh" content="0; url={address}">"#)?;
    ::open::that_detached(page.path())?;
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_secs(20));
        drop(page);
    });
    Ok(())
}
