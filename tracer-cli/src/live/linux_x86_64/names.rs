//! Names and lines for the addresses of a running process.

use std::collections::{BTreeMap, BTreeSet};

use object::Object;
use rustc_hash::FxHashMap;

use super::code::{Code, CodeFile, Loaded};
use crate::binary::unwinder::{Backtrace, FoundBy, MAX_FRAMES};
use crate::binary::{Binary, Search};
use crate::live::Frame;
use crate::os::process::{Mapping, VDSO};
use crate::text::{count, printable, quoted};
use crate::trace::{Function, Module, NameStyle, Names, Trace};

pub struct Namer<'a> {
    code: &'a Code,
    search: Search,
    style: NameStyle,
    binaries: FxHashMap<&'a Module, Binary>,
    /// Threads share most of their return addresses, and many wait for the same lock.
    frames: FxHashMap<u64, Vec<Frame>>,
    variables: FxHashMap<u64, Option<String>>,
    /// Why a module lacks names, by its file's name.
    problems: BTreeMap<String, String>,
}

fn spell(function: &Function, style: NameStyle) -> String {
    Names::of_one(&Trace::default(), function, style)
}

impl<'a> Namer<'a> {
    pub fn new(code: &'a Code, pid: u32, search: &Search, style: NameStyle) -> Namer<'a> {
        let mut search = search.with_debuginfod();
        search.add_processes(move || vec![pid]);
        let (binaries, frames, variables, problems) = Default::default();
        Namer { code, search, style, binaries, frames, variables, problems }
    }

    fn binary(&mut self, file: &'a CodeFile) -> &Binary {
        self.binaries.entry(&file.module).or_insert_with(|| {
            let (image, module, search) = (&file.image, &file.module, &self.search);
            // Only now is there time to look for a debug file in its container, and on a server.
            let is_stripped = image.debug_file().is_none() && !image.file.object().has_debug_symbols();
            let reopened = if is_stripped { Binary::open(module, search).ok() } else { None };
            reopened.unwrap_or_else(|| Binary::new(image.clone(), module, search))
        })
    }

    /// Such as `table+0x28`, for an address within a global or static variable.
    pub fn variable(&mut self, address: u64) -> Option<String> {
        if let Some(known) = self.variables.get(&address) {
            return known.clone();
        }
        let Loaded { bias, file, .. } = self.code.module_around(address)?;
        let found = self.binary(file).image.variable_around(address.wrapping_sub(bias));
        let name = found.map(|(symbol, offset)| {
            let name = spell(&Function { symbol: Some(symbol.into()), ..Function::default() }, self.style);
            if offset == 0 { name } else { format!("{name}+{offset:#x}") }
        });
        self.variables.insert(address, name.clone());
        name
    }

    pub fn frames(&mut self, backtrace: &Backtrace) -> Vec<Frame> {
        let (mut frames, mut is_guess) = (Vec::new(), false);
        for machine_frame in &backtrace.frames {
            let address = machine_frame.address;
            if !self.frames.contains_key(&address) {
                let described = self.describe(address);
                self.frames.insert(address, described);
            }
            frames.extend(self.frames[&address].iter().map(|frame| Frame { is_guess, ..frame.clone() }));
            is_guess |= machine_frame.caller == FoundBy::FramePointer;
        }
        frames
    }

    /// The functions that were inlined at `address`, innermost first, and then the one that has the code.
    fn describe(&mut self, address: u64) -> Vec<Frame> {
        let Some(Loaded { bias, file, .. }) = self.code.at(address) else {
            return vec![Frame { name: format!("{address:#x}"), address, ..Frame::default() }];
        };
        let (offset, style, module_name) = (address.wrapping_sub(bias), self.style, file.module.file_name());
        let binary = self.binary(file);
        let function = binary.describe(offset, false);
        // A warning for each stripped library would bury the answer.
        let is_expected = file.module.is_system_library() || file.module.path == VDSO.as_bytes();
        let lacks_name = function.symbol.is_none() && !is_expected;
        let unnamed_start =
            function.symbol.is_none().then(|| binary.image.function_holding(offset)).flatten();
        let functions = binary.with_inlined(offset, function);
        if let Some(problem) = binary.problem(lacks_name) {
            self.problems.entry(module_name.clone()).or_insert(problem);
        }
        let outermost = functions.len() - 1;
        let frame = |(index, function): (usize, Function)| Frame {
            name: match function.symbol {
                Some(_) => spell(&function, style),
                None => format!("{module_name}+{offset:#x}"),
            },
            symbol: function.symbol.as_deref().map(String::from),
            file: function.file.as_deref().map(String::from),
            line: function.line,
            address,
            module: Some((file.module.display_path(), offset)),
            unnamed_start,
            is_inlined: index < outermost,
            is_guess: false,
        };
        functions.into_iter().enumerate().map(frame).collect()
    }

    /// `None` if it reaches the start of its thread.
    pub fn why_incomplete(&self, backtrace: &Backtrace) -> Option<String> {
        if backtrace.is_complete {
            return None;
        }
        let Some(last) = backtrace.frames.last() else {
            return Some("it is in code that has just been loaded or removed".into());
        };
        if backtrace.frames.len() >= MAX_FRAMES {
            return Some(format!("only {} frames are followed", count(MAX_FRAMES as u64)));
        }
        let why = match self.code.at(last.address) {
            None => "that code is generated, or its file cannot be read",
            Some(Loaded { bias, file, .. })
                if file.image.unwind_entry(last.address.wrapping_sub(bias)).is_none() =>
            {
                "that code has no unwind table"
            }
            Some(_) if last.cfa.is_none() => "finding its caller takes a register whose value is not known",
            Some(_) => "its return address leads to no code",
        };
        Some(why.into())
    }

    pub fn warnings(&self) -> Vec<String> {
        let unnamed =
            self.problems.iter().map(|(name, problem)| format!("{} lacks names: {problem}", printable(name)));
        let has_frame =
            |mapping: &&Mapping| self.frames.keys().any(|address| mapping.addresses.contains(address));
        let files =
            BTreeSet::from_iter(self.code.unreadable().filter(has_frame).map(|mapping| &mapping.path));
        // Engines map generated code through files that have no name.
        let files = files.into_iter().filter(|path| !path.to_string_lossy().starts_with("/memfd:"));
        let unreadable = files.map(|path| {
            format!(
                "{} cannot be read, so its frames have no names; if it was replaced, root can still reach it",
                quoted(path)
            )
        });
        unnamed.chain(unreadable).collect()
    }
}
