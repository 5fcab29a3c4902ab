//! Where results and messages go.

mod files;
pub mod json;
mod progress;
pub mod stacks;
pub mod summary;
pub mod words;

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;

use crate::analysis::links::Links;
use crate::analysis::links::chain::Step;
use crate::describe::wait_text::WaitText;
use crate::text::{map_in_batches, printable};
use crate::trace::{FunctionId, TableNames};
pub use files::{is_stdout, write_file, write_folder};
pub use progress::Progress;

pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const NOTICE: Style = AnsiColor::Yellow.on_default();
const ERROR: Style = AnsiColor::Red.on_default().bold();

fn message(style: Style, label: &str, text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {text}");
}

pub fn say(text: impl Display) {
    message(HEADING, "tracer", text);
}

pub fn warn(text: impl Display) {
    message(NOTICE.bold(), "warning", text);
}

pub fn fail(error: &anyhow::Error) {
    message(ERROR, "error", printable(&format!("{error:#}")));
}

/// Standard output. When its reader has gone, as `head` does, the process ends quietly.
struct Stdout<W>(W);

fn unless_closed<T>(result: io::Result<T>) -> io::Result<T> {
    result.inspect_err(|error| {
        if error.kind() == ErrorKind::BrokenPipe {
            std::process::exit(0);
        }
    })
}

impl<W: Write> Write for Stdout<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush())
    }
}

fn buffered(out: impl Write, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    write(&mut out)?;
    Ok(out.flush()?)
}

/// Prints text with styles, which are dropped unless it goes to a terminal that wants them.
pub fn print(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let choice = AutoStream::choice(&io::stdout());
    // Stripping styles cuts the text into small pieces, which must not each become a system call.
    let sink: Box<dyn Write> = Box::new(BufWriter::with_capacity(64 << 10, Stdout(io::stdout())));
    buffered(
        AutoStream::new(sink, if choice == ColorChoice::Never { choice } else { ColorChoice::AlwaysAnsi }),
        write,
    )
}

/// Prints rows under headings, with all columns but the last aligned to the right.
pub fn table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    table_of(out, headings.map(Some), rows, Clone::clone)
}

/// As [`table`], without the columns that have no heading. It makes the cells twice and on all cores, so that they
/// need not all be in memory.
pub fn table_of<T: Sync, const N: usize>(
    out: &mut dyn Write,
    headings: [Option<&str>; N],
    rows: &[T],
    cells: impl Fn(&T) -> [String; N] + Sync,
) -> io::Result<()> {
    let mut widths = headings.map(|heading| heading.map_or(0, str::len));
    for lengths in map_in_batches(rows, |row| cells(row).map(|cell| cell.len())) {
        widths.iter_mut().zip(lengths).for_each(|(width, length)| *width = length.max(*width));
    }
    let line = |cells: [&str; N]| {
        let mut line =
            String::with_capacity(widths[..N - 1].iter().sum::<usize>() + 2 * N + cells[N - 1].len());
        for column in (0..N - 1).filter(|&column| headings[column].is_some()) {
            line.extend(std::iter::repeat_n(' ', widths[column] - cells[column].chars().count()));
            line.extend([cells[column], "  "]);
        }
        line + cells[N - 1]
    };
    writeln!(out, "{HEADING}{}{HEADING:#}", line(headings.map(Option::unwrap_or_default)))?;
    map_in_batches(rows, |row| line(cells(row).each_ref().map(String::as_str)))
        .try_for_each(|line| writeln!(out, "{line}"))
}

/// Two spaces for each level. Past a screen's width the depth is given as a number, so that output stays linear.
pub fn indent(depth: usize) -> String {
    const LEVELS: usize = 60;
    match depth {
        0..=LEVELS => "  ".repeat(depth),
        _ => format!("{:>width$} ", format!("[{depth}]"), width = 2 * LEVELS + 1),
    }
}

pub fn path(functions: &[FunctionId], names: &TableNames) -> String {
    format!("{NAME}{}{NAME:#}", names.path(functions))
}

/// See [`WaitText::lines`].
pub fn print_waits(
    out: &mut dyn Write,
    steps: &[Step],
    subject: &str,
    indent: usize,
    links: &Links,
    names: &TableNames,
) -> io::Result<()> {
    let lines = WaitText { links, names, notice: NOTICE, name: NAME }.lines(steps, subject);
    lines.iter().try_for_each(|line| writeln!(out, "{:indent$}{line}", ""))
}
