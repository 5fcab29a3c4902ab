//! The source of a traced function. A trace can name any path, so only files under one folder are ever read.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::text::demangle::Spellings;
use crate::text::{self, printable, quoted};
use crate::trace::Function;

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_LINE_BYTES: usize = 1000;
const LINES_BEFORE: usize = 3;
/// The function's name is expected within this many lines of its start.
const HEAD_LINES: usize = 12;
const LINES: usize = 400;

/// The file under `folder` that `path` leads to, or else the one that the longest end of it does.
fn find(folder: &Path, path: &str) -> Option<PathBuf> {
    let ends = path.match_indices(['/', '\\']).map(|(index, _)| path[index + 1..].replace('\\', "/"));
    let found =
        [path.to_owned()].into_iter().chain(ends).filter_map(|end| folder.join(end).canonicalize().ok());
    found.into_iter().find(|file| file.starts_with(folder) && file.is_file())
}

/// The lines around a function's start. `folder` is canonical.
pub fn of(function: &Function, folder: &Path) -> Result<Value> {
    let (path, line) =
        function.file.as_ref().zip(function.line).context("its source is not known; compile it with -g")?;
    let file = find(folder, path).with_context(|| {
        format!("{} is not under {}; give its folder with --source-dir", printable(path), quoted(folder))
    })?;
    let input = std::fs::File::open(&file).with_context(|| format!("cannot read {}", quoted(&file)))?;
    let first = (line as usize).saturating_sub(LINES_BEFORE).max(1);
    let lines = BufReader::new(input.take(MAX_FILE_BYTES)).split(b'\n').skip(first - 1).take(LINES);
    let shown = |line: Vec<u8>| {
        let text = text::decode(line[..line.len().min(MAX_LINE_BYTES)].trim_ascii_end());
        text.split('\t').map(printable).collect::<Vec<_>>().join("\t")
    };
    let lines: Vec<_> = lines.map(|line| line.map(shown)).collect::<Result<_, _>>()?;
    ensure!(
        lines.len() + first > line as usize,
        "{} has no line {line}; it has changed since the build",
        quoted(&file)
    );

    let name = function.symbol.as_deref().map(Spellings::short_of).unwrap_or_default();
    let word = name.rsplit("::").next().and_then(|last| last.split(['.', '(']).next()).unwrap_or_default();
    let is_there =
        word.starts_with("operator") || lines.iter().take(HEAD_LINES).any(|line| line.contains(word));
    let file = text::decode(file.as_os_str().as_encoded_bytes());
    Ok(json!({ "file": file, "line": line, "first_line": first, "lines": lines, "doubtful": !is_there }))
}
