//! Writes and reads the file of [`tracer_rt::stored_plan`].

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tracer_rt::plan::{self, Plain, Plan, Table};
use tracer_rt::stored_plan::{self, Build, Header, MAGIC, MAX_BYTES, Site, StoredPlan};

use super::selection::Selection;
use crate::binary::Image;
use crate::binary::sites::{self, Owner};
use crate::text::{count, counted, printable, quoted};
use crate::trace::Choices;

pub struct Builder {
    file: Vec<u8>,
    builds: Vec<Build>,
    choices: Vec<Choices>,
}

impl Default for Builder {
    fn default() -> Builder {
        Builder { file: vec![0; size_of::<Header>()], builds: Vec::new(), choices: Vec::new() }
    }
}

impl Builder {
    fn add_table<T: Plain>(&mut self, items: &[T]) -> Table {
        let table = Table { offset: self.file.len() as u32, bytes: size_of_val(items) as u32 };
        self.file.extend(T::as_bytes(items));
        self.file.resize(self.file.len().next_multiple_of(8), 0);
        table
    }

    /// Adds a module, whose build `image` is. Returns a line that says what will be done to it.
    pub fn add(&mut self, choices: Choices, image: &Image) -> Result<String> {
        ensure!(
            !choices.module.build_id.is_empty(),
            "it has no build id to know it by; link it with -Wl,--build-id"
        );
        let (mut build, mut done) =
            (Build { muted: choices.muted.len() as u32, ..Build::default() }, Vec::new());
        if image.has_hooks() && !choices.muted.is_empty() {
            let sites = muted_sites(&choices, image)?;
            let calls = sites.iter().filter(|site| site.len > 0).count() as u64;
            build.sites = self.add_table(&sites);
            done.push(format!("switches off {}", counted(calls, "hook call")));
        }
        let selection = Selection {
            all_functions: choices.all_functions && !image.has_hooks(),
            functions: choices.functions.keys().copied().filter(|_| !image.has_hooks()).collect(),
            library_calls: choices.library_calls,
            left_out: choices.muted.keys().copied().collect(),
            ..Selection::default()
        };
        if selection.has_functions() || selection.library_calls {
            let file = super::make(image, &selection).map_err(|refusal| anyhow!("{refusal}"))?.file;
            let header = *Plan::read(&file).context("its plan is malformed")?.header;
            build.refused = header.refused;
            if header.functions.bytes > 0 {
                build.plan = self.add_table(&file);
            }
            done.push(format!("patches {}", counted(header.traced.into(), "function")));
            if selection.library_calls {
                let calls = u64::from(header.timed_calls + header.untimed_calls);
                done.push(format!("{} into libraries", counted(calls, "call")));
            }
        }
        let name = choices.module.file_name();
        build.build_id = self.add_table(&choices.module.build_id);
        build.name = self.add_table(name.as_bytes());
        self.builds.push(build);
        self.choices.push(choices);
        done.push(format!("leaves out {} that were throttled or hidden", count(build.muted.into())));
        Ok(format!("{}: {}", printable(&name), done.join(", ")))
    }

    pub fn is_empty(&self) -> bool {
        self.builds.is_empty()
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        let (builds, choices) = (std::mem::take(&mut self.builds), postcard::to_stdvec(&self.choices)?);
        let (builds, choices) = (self.add_table(&builds), self.add_table(&choices));
        ensure!(self.file.len() as u64 <= MAX_BYTES, "the plan would take more than 4 GiB; patch less");
        let mut header = Header { magic: MAGIC, checksum: 0, plan_magic: plan::MAGIC, builds, choices };
        self.file[..size_of::<Header>()].copy_from_slice(Plain::as_bytes(&[header]));
        header.checksum = stored_plan::checksum(&self.file);
        self.file[..size_of::<Header>()].copy_from_slice(Plain::as_bytes(&[header]));
        Ok(self.file)
    }
}

/// Each muted function has at least one, so that the process logs it.
fn muted_sites(choices: &Choices, image: &Image) -> Result<Vec<Site>> {
    let narrow = |address: u64| u32::try_from(address).context("it is larger than 4 GiB");
    let mut found = Vec::new();
    for &function in choices.muted.keys() {
        found.push(Site { function: narrow(function)?, ..Site::default() });
    }
    for site in sites::find(image).map_err(|problem| anyhow!(problem))? {
        let (function, slot) = match site.owner {
            Some(Owner::Address(function)) => (Some(function), 0),
            Some(Owner::Slot(slot)) => (image.own_function(slot), slot),
            None => continue,
        };
        let function = function.filter(|function| choices.muted.contains_key(function));
        let (Some(function), Some(patch)) = (function, site.patch) else { continue };
        let mut original = [0; 6];
        original[..patch.original().len()].copy_from_slice(patch.original());
        found.push(Site {
            function: narrow(function)?,
            slot: narrow(slot)?,
            address: narrow(site.address)?,
            original,
            len: patch.original().len() as u8,
            replacement: patch.replacement,
        });
    }
    found.sort_by_key(|site| (site.function, site.address));
    Ok(found)
}

/// What a stored plan was made from.
pub fn read_choices(path: &Path) -> Result<Vec<Choices>> {
    let read = || {
        // Opening a pipe would wait for its writer.
        ensure!(path.metadata()?.is_file(), "it is not a file");
        let (mut file, mut bytes) = (std::fs::File::open(path)?.take(MAGIC.len() as u64), Vec::new());
        file.read_to_end(&mut bytes)?;
        ensure!(bytes == MAGIC, "it is not a plan; `tracer-cli plan` makes one");
        file.set_limit(MAX_BYTES);
        file.read_to_end(&mut bytes)?;
        let choices = StoredPlan::read(&bytes)
            .and_then(|stored| postcard::from_bytes(stored.table(stored.header.choices)).ok());
        choices.context("it is damaged; make it again with `tracer-cli plan`")
    };
    read().with_context(|| format!("cannot read the plan {}", quoted(path)))
}
