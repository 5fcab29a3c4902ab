use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};

use super::output::{self, FAINT, HEADING};
use super::reading::{DebugFiles, Naming};
use crate::binary::inspection::{Hooks, Inspection, Listed};
use crate::binary::{Binary, Search, module_at, resolvers};
use crate::instrument::plan::Coverage;
use crate::os;
use crate::select::{Pattern, PatternArgument, Patterns, unmatched};
use crate::text::{self, count, counted, printable, quoted};
use crate::trace::Names;

const LISTED_FILES: usize = 40;
const NO_SOURCE: &str = "[no debug information]";

/// Say which functions and source files of a binary have hooks or can be patched, and whether their names will resolve
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tracer-cli inspect ./server                      # by source file
  tracer-cli inspect --all libparser.so
  tracer-cli inspect --only 'src/db/' ./server     # what a selector's pattern would match")]
pub struct Arguments {
    /// A program or shared library; a name that is no file here is looked for on PATH
    binary: PathBuf,
    /// List every function and file
    #[arg(long)]
    all: bool,
    /// List only these functions (repeatable)
    #[arg(long, value_name = "PATTERN")]
    only: Vec<PatternArgument>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    naming: Naming,
    #[command(flatten)]
    debug_files: DebugFiles,
}

/// For each source file, how many functions have hooks and how many have none.
type Files<'a> = BTreeMap<Option<&'a str>, [u64; 2]>;

struct Listing<'a> {
    inspection: &'a Inspection,
    coverage: Coverage,
    names: Names<'a>,
    functions: Vec<&'a Listed>,
}

fn inspect(path: &Path, search: &Search) -> Result<(Inspection, Coverage)> {
    let module = module_at(path)?;
    let binary = Binary::open(&module, &search.with_debuginfod()).map_err(|problem| anyhow!(problem))?;
    let coverage = Coverage::of(&binary.image);
    let mut inspection =
        Inspection::of(module, &binary, coverage.functions(), coverage.module_refusal.is_none())?;
    inspection.warnings.extend(resolvers::warnings(path));
    Ok((inspection, coverage))
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let on_path =
            if self.binary.is_file() { None } else { os::find_program(self.binary.as_os_str()).ok() };
        let path = on_path.as_deref().unwrap_or(&self.binary);
        let (inspection, coverage) = inspect(path, &self.debug_files.search()?)
            .with_context(|| format!("cannot inspect {}", quoted(path)))?;
        let (trace, mut only) = (&inspection.trace, Patterns::from(PatternArgument::flatten(&self.only)));
        let names = Names::new(trace, self.naming.names);
        let is_wanted = |listed: &&Listed| {
            only.is_empty() || only.matches(&Pattern::candidate(trace, &trace.functions[listed.id as usize]))
        };
        let mut functions: Vec<_> = inspection.functions.iter().filter(is_wanted).collect();
        functions.sort_by_key(|listed| (&trace.functions[listed.id as usize].file, &names[listed.id]));
        let listing = Listing { inspection: &inspection, coverage, names, functions };
        match self.json {
            true => output::json::print(&listing.json())?,
            false => output::print(|out| listing.print(self.all || !only.is_empty(), out))?,
        }
        let idle = unmatched(only.iter(), trace)
            .into_iter()
            .map(|line| line.replacen("in the trace", "in the binary", 1));
        inspection.warnings.iter().cloned().chain(idle).for_each(|warning| output::warn(printable(&warning)));
        Ok(())
    }
}

impl Listing<'_> {
    fn file(&self, listed: &Listed) -> Option<&str> {
        self.inspection.trace.functions[listed.id as usize].file.as_deref()
    }

    fn files(&self) -> Files<'_> {
        let mut files = Files::new();
        for listed in self.functions.iter().filter(|listed| listed.hooks != Hooks::Unknown) {
            files.entry(self.file(listed)).or_default()[usize::from(listed.hooks == Hooks::No)] += 1;
        }
        files
    }

    fn print(&self, in_full: bool, out: &mut dyn Write) -> Result<()> {
        let inspection = self.inspection;
        let mut line = |label: &str, value: &str| writeln!(out, "{HEADING}{label:<10}{HEADING:#} {value}");
        let module = &inspection.trace.modules[0];
        line(
            "binary",
            format!("{} {}", printable(&module.display_path()), text::hex(&module.build_id)).trim_end(),
        )?;
        let (hooked, all) =
            (inspection.hooked().count() as u64, counted(inspection.functions.len() as u64, "function"));
        match inspection.sites {
            None => line("hooks", "not known")?,
            Some((0, _)) => line("hooks", &format!("in none of {all}"))?,
            Some((sites, patchable)) => {
                line("hooks", &format!("in {} of {all}", count(hooked)))?;
                line(
                    "throttling",
                    &format!("{} of {} can be switched off", count(patchable), counted(sites, "hook call")),
                )?;
            }
        }
        match self.coverage.module_refusal {
            Some(refusal) => line("--patch", &format!("no: {refusal}"))?,
            None => {
                let (patched, all) = self.coverage.counts();
                let percent = (self.coverage.share() * 1000.0).floor() / 10.0;
                line("--patch", &format!("{} of {} ({percent}%)", count(patched), counted(all, "function")))?;
                for (refusal, functions) in self.coverage.refusals() {
                    line("", &format!("{} left out: {}", count(functions), refusal.explanation()))?;
                }
            }
        }
        let [named, placed] = inspection.resolved().map(|(found, all)| match found {
            0 => "none will resolve".to_owned(),
            _ if found == all => "all will resolve".to_owned(),
            _ => format!("{} of {} will resolve", count(found), count(all)),
        });
        line("names", &named)?;
        line("lines", &placed)?;

        let mut files: Vec<_> = self.files().into_iter().collect();
        let shown = if in_full { files.len() } else { files.len().min(LISTED_FILES) };
        if shown < files.len() {
            files.sort_by_key(|(_, [with, without])| std::cmp::Reverse(with + without));
            files[..shown].sort();
        }
        let rows = files[..shown].iter().map(|&(file, [with, without])| {
            [count(with), count(without), printable(file.unwrap_or(NO_SOURCE)).into()]
        });
        if shown > 0 {
            writeln!(out)?;
            output::table(out, ["HOOKS", "NONE", "SOURCE FILE"], &rows.collect::<Vec<_>>())?;
        }
        if !in_full {
            let rest = (shown < files.len())
                .then(|| format!("... and {}; ", counted((files.len() - shown) as u64, "smaller file")));
            return Ok(writeln!(
                out,
                "{FAINT}{}--all lists every function{FAINT:#}",
                rest.unwrap_or_default()
            )?);
        }
        let rows = self.functions.iter().map(|listed| {
            let hooks = listed.hooks.known().map_or("?", |has| if has { "yes" } else { "no" });
            let file = self
                .file(listed)
                .map(|file| format!(" {FAINT}{}{FAINT:#}", printable(text::file_name(file))));
            let refusal = self.coverage.refusal_of(listed.address);
            let refusal =
                refusal.map(|it| format!(" {FAINT}(cannot be patched: {}){FAINT:#}", it.explanation()));
            let name = printable(&self.names[listed.id]);
            [hooks.into(), format!("{name}{}{}", file.unwrap_or_default(), refusal.unwrap_or_default())]
        });
        writeln!(out)?;
        Ok(output::table(out, ["HOOKS", "FUNCTION"], &rows.collect::<Vec<_>>())?)
    }

    fn json(&self) -> Value {
        let (inspection, module) = (self.inspection, &self.inspection.trace.modules[0]);
        let functions = self.functions.iter().map(|listed| {
            let function = &inspection.trace.functions[listed.id as usize];
            json!({
                "name": &self.names[listed.id], "hooks": listed.hooks.known(), "address": listed.address,
                "file": function.file, "line": function.line,
                "patchable": self.coverage.is_patched(listed.address),
                "patch_refusal": self.coverage.refusal_of(listed.address).map(|refusal| refusal.key()),
            })
        });
        let files = self.files().into_iter().map(
            |(file, [with, without])| json!({ "file": file, "with_hooks": with, "without_hooks": without }),
        );
        let refusals = self.coverage.refusals().map(|(refusal, functions)| {
            json!({ "reason": refusal.key(), "functions": functions, "explanation": refusal.explanation() })
        });
        let [names_resolve, lines_resolve] =
            inspection.resolved().map(|(found, all)| found == all && all > 0);
        json!({
            "path": module.display_path(), "build_id": text::hex(&module.build_id),
            "hooks": inspection.sites.map(|(sites, _)| sites > 0),
            "sites": inspection.sites.map(|it| it.0), "patchable_sites": inspection.sites.map(|it| it.1),
            "patch_coverage": self.coverage.share(),
            "patch_refusal": self.coverage.module_refusal.map(|refusal| refusal.to_string()),
            "patch_refusals": refusals.collect::<Vec<_>>(),
            "names_resolve": names_resolve, "lines_resolve": lines_resolve,
            "files": files.collect::<Vec<_>>(), "functions": functions.collect::<Vec<_>>(), "warnings": inspection.warnings,
        })
    }
}
