//! Works out which compiler a command line runs, and the flags that give it hooks.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};

use crate::os::NotStarted;
use crate::text::quoted;

const HOOKS: &str = "-finstrument-functions";
/// Programs that take a compiler's command line as their arguments.
const LAUNCHERS: [&str; 5] = ["ccache", "sccache", "distcc", "icecc", "buildcache"];
const C_SUFFIXES: [&str; 4] = ["c", "i", "m", "mi"];
const CXX_SUFFIXES: [&str; 16] = [
    "cc", "cp", "cpp", "cxx", "c++", "C", "CPP", "ii", "mm", "M", "cppm", "ixx", "ccm", "cxxm", "c++m", "mii",
];
/// A header is compiled to be precompiled, and that must be with the flags of the sources that use it.
const HEADER_SUFFIXES: [&str; 9] = ["h", "hh", "hpp", "hxx", "H", "hp", "HPP", "h++", "tcc"];
const FORTRAN_SUFFIXES: [&str; 16] = [
    "f", "for", "ftn", "fpp", "f90", "f95", "f03", "f08", "F", "FOR", "FTN", "FPP", "F90", "F95", "F03",
    "F08",
];
/// The other languages that gcc and clang compile, which get no flags: Ada, CUDA, D, Go, HIP, Modula-2 and OpenCL.
const OTHER_SUFFIXES: [&str; 8] = ["adb", "ads", "cu", "d", "go", "hip", "mod", "cl"];
/// The word after one of these is not an input.
const OPTIONS_WITH_A_FILE: [&str; 6] = ["-o", "-include", "-imacros", "-MF", "-MT", "-MQ"];
const MAX_RESPONSE_FILE_BYTES: u64 = 64 << 20;

pub struct Invocation {
    /// The command with the flags added. They go first, so that the user's own have the last word.
    pub command: Vec<OsString>,
    /// The program or library that it makes, if it links.
    pub linked_file: Option<PathBuf>,
    pub warning: Option<String>,
}

pub fn with_hooks(command: &[OsString]) -> Result<Invocation> {
    let is_named = |index: usize, names: &[&str]| {
        command
            .get(index)
            .and_then(|word| Path::new(word).file_stem()?.to_str())
            .is_some_and(|name| names.contains(&name))
    };
    // A build that has this as its compiler and as its launcher too must not get the flags twice.
    if is_named(0, &["tracer-cli"]) {
        return Ok(Invocation { command: command.to_vec(), linked_file: None, warning: None });
    }
    let launchers = (0..command.len() - 1).take_while(|&index| is_named(index, &LAUNCHERS)).count();
    let (compiler, arguments) = command.split_at(launchers + 1);
    let job = Job::new(arguments);
    let flags = match job.language() {
        Some(language) => job.flags(&Compiler::probe(&compiler[launchers], language, &job)?),
        None => Vec::new(),
    };
    let mut warning = None;
    if flags.is_empty()
        && !job.has(HOOKS)
        && let Some(source) = job.sources(&OTHER_SUFFIXES).next()
    {
        warning = Some(format!(
            "{} gets no hooks, as it is not C, C++, Objective-C or Fortran; add {HOOKS} yourself if its compiler has that",
            quoted(source)
        ));
    }
    let flags: Vec<_> = flags.into_iter().map(OsString::from).collect();
    Ok(Invocation {
        command: [compiler, &flags, arguments].concat(),
        linked_file: job.linked_file(),
        warning,
    })
}

/// A compiler's arguments, with those from response files.
struct Job(Vec<String>);

impl Job {
    fn new(arguments: &[OsString]) -> Job {
        let expand = |word: &OsString| {
            let word = word.to_string_lossy();
            let is_small = |path: &&str| {
                std::fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_RESPONSE_FILE_BYTES)
            };
            match word.strip_prefix('@').filter(is_small).and_then(|path| std::fs::read(path).ok()) {
                Some(bytes) => split_response_file(&String::from_utf8_lossy(&bytes)),
                None => vec![word.into_owned()],
            }
        };
        Job(arguments.iter().flat_map(expand).collect())
    }

    /// The values of an option, whether joined to it or not.
    fn values(&self, option: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| match word.strip_prefix(option)? {
            "" => self.0.get(index + 1).map(String::as_str),
            joined => Some(joined.strip_prefix('=').unwrap_or(joined)),
        })
    }

    fn has(&self, prefix: &str) -> bool {
        self.0.iter().any(|word| word.starts_with(prefix))
    }

    fn sources(&self, suffixes: &'static [&str]) -> impl Iterator<Item = &Path> {
        let inputs = self.0.iter().enumerate().filter(|&(index, word)| {
            !word.starts_with('-') && (index == 0 || !OPTIONS_WITH_A_FILE.contains(&&*self.0[index - 1]))
        });
        inputs
            .map(|(_, word)| Path::new(word))
            .filter(|path| path.extension().and_then(OsStr::to_str).is_some_and(|it| suffixes.contains(&it)))
    }

    fn linked_file(&self) -> Option<PathBuf> {
        let stops_early =
            |word: &String| ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "-###"].contains(&&**word);
        let has_inputs = self.0.iter().any(|word| !word.starts_with('-'));
        if self.0.iter().any(stops_early) || !has_inputs {
            return None;
        }
        Some(self.values("-o").last().unwrap_or("a.out").into())
    }

    /// The language to ask the compiler in, as `-x` takes it. It is `None` if the job only links, assembles or asks
    /// a question, since clang would warn of flags that it has no use for.
    fn language(&self) -> Option<&'static str> {
        let named = self.values("-x").filter(|name| name.starts_with('c') || name.starts_with("objective-c"));
        let named: Vec<_> = named.collect();
        let has = |suffixes| self.sources(suffixes).next().is_some();
        match () {
            () if has(&CXX_SUFFIXES) || named.iter().any(|name| name.contains("++")) => Some("c++"),
            () if has(&C_SUFFIXES) || has(&HEADER_SUFFIXES) || !named.is_empty() => Some("c"),
            () if has(&FORTRAN_SUFFIXES) || self.values("-x").any(|name| name.starts_with('f')) => {
                Some("f95-cpp-input")
            }
            () => None,
        }
    }

    fn flags(&self, compiler: &Compiler) -> Vec<String> {
        let chooses_debug_level =
            self.0.iter().any(|word| word.starts_with("-g") && !word.starts_with("-gcc"));
        let mut flags = if chooses_debug_level { Vec::new() } else { vec!["-g".to_owned()] };
        match compiler {
            // Two kinds of hooks at once would show every call twice.
            Compiler::Clang if self.has("-finstrument-function") => {}
            Compiler::Clang => flags.push(format!("{HOOKS}-after-inlining")),
            Compiler::Gcc { include_folders } => {
                flags.push(HOOKS.into());
                let folders = self.system_folders(include_folders);
                if !folders.is_empty() {
                    flags.push(format!("{HOOKS}-exclude-file-list={}", folders.join(",")));
                }
            }
        }
        flags
    }

    /// gcc leaves out every file whose path has one of these anywhere in it. So a relative folder is not
    /// safe to name, and nor is one that the sources are in.
    fn system_folders(&self, built_in: &[PathBuf]) -> Vec<String> {
        let given = self.values("-isystem").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let spellings = built_in
            .iter()
            .cloned()
            .chain(given)
            .flat_map(|folder| [folder.canonicalize().ok(), Some(folder)]);
        let sources = self
            .sources(&C_SUFFIXES)
            .chain(self.sources(&CXX_SUFFIXES))
            .chain(self.sources(&FORTRAN_SUFFIXES));
        let sources: Vec<_> = sources.filter_map(|source| std::path::absolute(source).ok()).collect();
        let mut folders: Vec<_> = spellings
            .flatten()
            .filter_map(|folder| Some(format!("{}/", folder.to_str()?.trim_end_matches('/'))))
            .filter(|folder| !sources.iter().any(|source| source.to_string_lossy().contains(folder)))
            .map(|folder| folder.replace(',', r"\,"))
            .collect();
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(&**outer));
        folders
    }
}

/// Splits the text of an `@file` into words, by gcc's rules for quotes and backslashes.
fn split_response_file(text: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.extend(characters.next()),
            ('"' | '\'', None) => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            (_, None) if character.is_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}

enum Compiler {
    Gcc { include_folders: Vec<PathBuf> },
    Clang,
}

impl Compiler {
    /// Asks the compiler itself, since `cc` may be either.
    fn probe(name: &OsStr, language: &str, job: &Job) -> Result<Compiler> {
        let mut command = Command::new(name);
        command.args(["-E", "-dM", "-v", "-x", language, "-"]).stdin(Stdio::null()).env("LC_ALL", "C");
        command.args(job.values("--sysroot").last().map(|root| format!("--sysroot={root}")));
        // The folders in these variables hold the user's own headers, which must keep their hooks.
        for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
            command.env_remove(variable);
        }
        // These would have it write dependencies to the build's file.
        command.env_remove("DEPENDENCIES_OUTPUT").env_remove("SUNPRO_DEPENDENCIES");
        let output = command.output().map_err(|cause| NotStarted::new(name, cause))?;
        let [macros, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        if macros.contains("#define __clang__ ") {
            return Ok(Compiler::Clang);
        }
        if !macros.contains("#define __GNUC__ ") {
            bail!(
                "{} does not answer `-E -dM -x {language} -` as gcc or clang would, so its flags are not known; give it {HOOKS} yourself",
                quoted(Path::new(name))
            );
        }
        let list = log.lines().skip_while(|line| !line.starts_with("#include <")).skip(1);
        let folders = list.map_while(|line| line.strip_prefix(' ')).map(PathBuf::from);
        Ok(Compiler::Gcc { include_folders: folders.filter(|folder| folder.is_absolute()).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(line: &str) -> Job {
        Job(split_response_file(line))
    }

    #[test]
    fn only_a_job_that_compiles_has_a_language() {
        let lines = [
            ("-c a.c -o a.o", Some("c")),
            ("a.c 'my file.cpp'", Some("c++")),
            ("-x c++ -", Some("c++")),
            ("-xc-header all.h", Some("c")),
            ("a.o b.o -o out.c", None),
            ("-x assembler-with-cpp -include config.h -c a.S", None),
            ("-c a.F90", Some("f95-cpp-input")),
            ("-x f77 -", Some("f95-cpp-input")),
            ("--version", None),
        ];
        for (line, language) in lines {
            assert_eq!(job(line).language(), language, "{line}");
        }
    }

    #[test]
    fn gcc_never_excludes_the_sources_themselves() {
        let gcc = Compiler::Gcc { include_folders: vec!["/none/include/c++".into(), "/none/include".into()] };
        let flags =
            job("-g0 -isystem include -isystem /none/a,b -isystem/none/app /none/app/main.c").flags(&gcc);
        assert_eq!(flags, [HOOKS, r"-finstrument-functions-exclude-file-list=/none/a\,b/,/none/include/"]);
    }

    #[test]
    fn clang_gets_one_kind_of_hooks() {
        assert_eq!(job("a.c").flags(&Compiler::Clang), ["-g", "-finstrument-functions-after-inlining"]);
        assert_eq!(job("-finstrument-functions a.c").flags(&Compiler::Clang), ["-g"]);
    }
}
