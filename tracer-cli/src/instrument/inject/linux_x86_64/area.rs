//! The memory that holds the shim in a process that did not load it. This does the loader's work.
//!
//! In order, it has the control block, a request's tables, a stack, the first values of the shim's statics, the banner and
//! the shim. Only the banner and the shim's code can be run, so they are a mapping of their own.

use std::io;
use std::mem::offset_of;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use object::{
    Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf,
};
use tracer_rt::injection::{Banner, Control, MAGIC, MAX_PLANS, Request, Span, Status, THREAD_STORAGE};
use tracer_rt::plan;

use crate::os::Memory;
use crate::os::process::Mapping;

const PAGE_BYTES: u64 = 4096;
const TABLES_AT: u64 = (size_of::<Control>() as u64).next_multiple_of(PAGE_BYTES);
/// Room for 130,000 frames. Only the pages that get used cost anything.
pub const TABLES_BYTES: u64 = 4 << 20;
const STACK_TOP: u64 = TABLES_AT + TABLES_BYTES + (128 << 10);

/// The shim's file, and where its parts go. Addresses are those in the file.
pub struct Shim {
    file: object::File<'static>,
    /// The pages of its statics that have contents in the file, and the end of the rest.
    data: Range<u64>,
    end: u64,
}

impl Shim {
    pub fn new() -> Result<Shim> {
        let file = object::File::parse(c_shim::LIBRARY.1)?;
        let writable = || file.segments().filter(|segment| segment.permissions().writable());
        let start = writable().map(|segment| segment.address()).min().unwrap_or(0) / PAGE_BYTES * PAGE_BYTES;
        let [data_end, end] = [|it: &object::Segment| it.file_range().1, |it: &object::Segment| it.size()]
            .map(|size| {
                writable()
                    .map(|segment| segment.address() + size(&segment))
                    .max()
                    .unwrap_or(0)
                    .next_multiple_of(PAGE_BYTES)
            });
        Ok(Shim { file, data: start..data_end, end })
    }

    /// It is never 0.
    fn build() -> u64 {
        1 << 32 | u64::from(crc32fast::hash(c_shim::LIBRARY.1))
    }

    fn symbol(&self, name: &str) -> Result<Span> {
        let symbol = self.file.symbol_by_name(name).with_context(|| format!("the shim lacks {name}"))?;
        Ok(Span { address: symbol.address(), bytes: symbol.size() })
    }

    /// The routine that makes one system call, which runs at any address.
    pub fn remote_call(&self) -> Result<&'static [u8]> {
        let Span { address, bytes } = self.symbol("tracer_remote_call")?;
        let code = self.file.segments().find_map(|segment| segment.data_range(address, bytes).ok()?);
        code.context("the shim is damaged")
    }

    fn banner_at(&self) -> u64 {
        STACK_TOP + (self.data.end - self.data.start)
    }

    fn image_at(&self) -> u64 {
        self.banner_at() + PAGE_BYTES
    }

    pub fn area_bytes(&self) -> u64 {
        self.image_at() + self.end
    }

    /// The part of an area that can be run.
    pub fn code_in(&self, control: u64) -> Range<u64> {
        control + self.banner_at()..control + self.image_at() + self.data.start
    }

    /// Its pages as they are to be at `image`. `import` gives the address of a symbol of the C library.
    fn relocated(&self, image: u64, import: impl Fn(&str) -> Option<u64>) -> Result<Vec<u8>> {
        let mut pages = vec![0; self.data.end as usize];
        for segment in self.file.segments() {
            pages[segment.address() as usize..][..segment.data()?.len()].copy_from_slice(segment.data()?);
        }
        let symbols = self.file.dynamic_symbol_table().context("the shim is damaged")?;
        for (place, relocation) in self.file.dynamic_relocations().into_iter().flatten() {
            let base = match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type: elf::R_X86_64_TPOFF64 }, _) => THREAD_STORAGE.start,
                (RelocationFlags::Elf { r_type: elf::R_X86_64_RELATIVE }, _) => image,
                (_, RelocationTarget::Symbol(index)) => match symbols.symbol_by_index(index)? {
                    // What an older C library lacks is only called by a shim that was preloaded.
                    symbol if symbol.is_undefined() => import(symbol.name()?).unwrap_or(0),
                    symbol => image + symbol.address(),
                },
                (flags, _) => bail!("the shim has a relocation of an unknown kind: {flags:?}"),
            };
            pages[place as usize..][..8]
                .copy_from_slice(&base.wrapping_add_signed(relocation.addend()).to_le_bytes());
        }
        Ok(pages)
    }

    /// Fills the area at `control`. The banner comes first, so that the area is found again if this is cut short.
    pub fn install(
        &self,
        memory: &Memory,
        control: u64,
        import: impl Fn(&str) -> Option<u64>,
    ) -> Result<Area> {
        let (image, park) = (control + self.image_at(), self.symbol("tracer_park")?);
        let park = Span { address: image + park.address, ..park };
        let mut banner = Banner { magic: MAGIC, build: 0, control, park };
        memory.write(control + self.banner_at(), &[banner])?;
        let pages = self.relocated(image, import)?;
        memory.write(image, &pages)?;
        memory.write(control + STACK_TOP, &pages[self.data.start as usize..])?;
        let request = Request {
            stack_top: control + STACK_TOP,
            image,
            data: Span { address: image + self.data.start, bytes: self.data.end - self.data.start },
            first_data: control + STACK_TOP,
            zeroed_data: Span { address: image + self.data.end, bytes: self.end - self.data.end },
            ..Request::default()
        };
        memory.write(control + offset_of!(Control, request) as u64, &[request])?;
        banner.build = Shim::build();
        memory.write(control + self.banner_at(), &[banner])?;
        Ok(Area { banner, code: self.code_in(control) })
    }

    pub fn is_in(&self, area: &Area) -> bool {
        area.banner.build == Shim::build()
    }

    /// Whether the area was meant for this shim, or one of its size, and never finished.
    pub fn can_finish(&self, area: &Area) -> bool {
        area.banner.build == 0 && area.code == self.code_in(area.banner.control)
    }
}

/// An area in a process. It may hold the shim of another release.
#[derive(Clone)]
pub struct Area {
    pub banner: Banner,
    pub code: Range<u64>,
}

/// Where a thread must not be when a plan is removed.
pub struct PlanCode {
    stubs: Range<u64>,
    bias: u64,
    trampolines: Vec<u32>,
}

impl PlanCode {
    pub fn contains(&self, address: u64) -> bool {
        let own_address = u32::try_from(address.wrapping_sub(self.bias));
        self.stubs.contains(&address)
            || own_address.is_ok_and(|own| self.trampolines.binary_search(&own).is_ok())
    }
}

impl Area {
    pub fn all_in(mappings: &[Mapping], memory: &Memory) -> Vec<Area> {
        let anonymous_code = mappings.iter().filter(|mapping| mapping.is_code && mapping.file.is_none());
        let areas = anonymous_code.filter_map(|mapping| {
            let banner = memory.read::<Banner>(mapping.addresses.start).ok()?;
            (banner.magic == MAGIC).then(|| Area { banner, code: mapping.addresses.clone() })
        });
        areas.collect()
    }

    fn field(&self, offset: usize) -> u64 {
        self.banner.control + offset as u64
    }

    pub fn state_word(&self) -> u64 {
        self.field(offset_of!(Control, state))
    }

    pub fn request_address(&self) -> u64 {
        self.field(offset_of!(Control, request))
    }

    pub fn tables_address(&self) -> u64 {
        self.banner.control + TABLES_AT
    }

    pub fn status(&self, memory: &Memory) -> io::Result<Status> {
        memory.read(self.field(offset_of!(Control, status)))
    }

    pub fn plans(&self, memory: &Memory) -> io::Result<Vec<PlanCode>> {
        let count = (self.status(memory)?.plan_count as usize).min(MAX_PLANS);
        let read = |address: u64| {
            let header = memory.read::<plan::Header>(address).ok().filter(|it| it.magic == plan::MAGIC)?;
            let (table, stubs) = (header.trampolines, address..address + u64::from(header.stubs_end));
            let trampolines =
                memory.read_all(address + u64::from(table.offset), table.bytes as usize / 4).ok()?;
            Some(PlanCode { stubs, bias: header.bias, trampolines })
        };
        // One that cannot be read has just been unmapped by a thread that is still inside the shim.
        Ok(memory
            .read_all(self.field(offset_of!(Control, plans)), count)?
            .into_iter()
            .filter_map(read)
            .collect())
    }
}
