//! An entry of the debug information, from which references can be followed into any unit.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use addr2line::gimli::{self, AttributeValue, DwAt, DwTag, UnitOffset, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reader, is_assembly};
use crate::text;

/// References are followed no further than this, as damaged ones can go round.
pub const MAX_DEPTH: usize = 32;

/// A unit, and what one pass over its entries finds.
pub struct Unit<'d, 'a> {
    pub dwarf: &'d gimli::Dwarf<Reader<'a>>,
    pub unit: gimli::Unit<Reader<'a>>,
    contents: OnceCell<Contents>,
}

#[derive(Default)]
pub struct Contents {
    /// By the start of each of their ranges.
    functions: FxHashMap<u64, UnitOffset>,
    /// Line tables alone (`-g1`) come with functions, but with no types or parameters.
    has_types: bool,
    /// The entries in libstdc++'s namespace `__cxx11`.
    pub in_cxx11: FxHashSet<UnitOffset>,
    pub language: Option<gimli::DwLang>,
    pub is_from_gcc: bool,
}

/// The units that have been parsed for some lookups, by the address of their sections' tables and their offset there.
#[derive(Default)]
pub struct Units<'d, 'a> {
    parsed: RefCell<FxHashMap<(usize, usize), Rc<Unit<'d, 'a>>>>,
    headers: RefCell<FxHashMap<usize, Rc<[gimli::UnitHeader<Reader<'a>>]>>>,
}

#[derive(Clone)]
pub struct Entry<'d, 'a> {
    units: Rc<Units<'d, 'a>>,
    pub unit: Rc<Unit<'d, 'a>>,
    pub entry: gimli::DebuggingInformationEntry<Reader<'a>>,
}

impl<'d, 'a> Units<'d, 'a> {
    /// `parsed` has the attributes that a split unit takes from its skeleton.
    fn get(
        &self,
        dwarf: &'d gimli::Dwarf<Reader<'a>>,
        header: gimli::UnitHeader<Reader<'a>>,
        parsed: Option<&gimli::Unit<Reader<'a>>>,
    ) -> Option<Rc<Unit<'d, 'a>>> {
        let key = (std::ptr::from_ref(dwarf).addr(), header.offset().0);
        if let Some(known) = self.parsed.borrow().get(&key) {
            return Some(known.clone());
        }
        let mut unit = dwarf.unit(header).ok()?;
        parsed.inspect(|parsed| unit.copy_relocated_attributes(parsed));
        let unit = Rc::new(Unit { dwarf, unit, contents: OnceCell::new() });
        self.parsed.borrow_mut().insert(key, unit.clone());
        Some(unit)
    }

    /// In the order of their offsets.
    fn headers(&self, dwarf: &gimli::Dwarf<Reader<'a>>) -> Rc<[gimli::UnitHeader<Reader<'a>>]> {
        let mut headers = dwarf.units();
        let read = || std::iter::from_fn(|| headers.next().ok()?).collect();
        self.headers.borrow_mut().entry(std::ptr::from_ref(dwarf).addr()).or_insert_with(read).clone()
    }

    /// The function that starts at `address`, if its unit describes parameters.
    pub fn function(
        self: &Rc<Self>,
        found: gimli::UnitRef<'d, Reader<'a>>,
        address: u64,
    ) -> Option<Entry<'d, 'a>> {
        let unit = self.get(found.dwarf, found.header, Some(&found))?;
        let offset = *unit.contents().functions.get(&address).filter(|_| unit.contents().has_types)?;
        Some(Entry { units: self.clone(), entry: unit.unit.entry(offset).ok()?, unit })
    }
}

impl Unit<'_, '_> {
    pub fn contents(&self) -> &Contents {
        self.contents.get_or_init(|| self.read_contents().unwrap_or_default())
    }

    fn read_contents(&self) -> Option<Contents> {
        let (unit, mut contents) = (self.unit.unit_ref(self.dwarf), Contents::default());
        let mut cursor = self.unit.entries();
        // An assembler describes functions as having no parameters.
        let root = cursor.next_dfs().ok()?.filter(|root| !is_assembly(root))?;
        let text = |value: Option<AttributeValue<_>>| value.and_then(|value| unit.attr_string(value).ok());
        contents.is_from_gcc =
            text(root.attr_value(dw::DW_AT_producer)).is_some_and(|it| it.starts_with(b"GNU"));
        if let Some(AttributeValue::Language(language)) = root.attr_value(dw::DW_AT_language) {
            contents.language = Some(language);
        }
        let mut depth_in_cxx11 = None;
        while let Ok(Some(entry)) = cursor.next_dfs() {
            depth_in_cxx11 = depth_in_cxx11.filter(|&depth| entry.depth() >= depth);
            if depth_in_cxx11 == Some(entry.depth()) {
                contents.in_cxx11.insert(entry.offset());
            }
            match entry.tag() {
                dw::DW_TAG_base_type | dw::DW_TAG_formal_parameter | dw::DW_TAG_imported_unit => {
                    contents.has_types = true
                }
                dw::DW_TAG_namespace
                    if text(entry.attr_value(dw::DW_AT_name)).is_some_and(|it| *it == *b"__cxx11") =>
                {
                    depth_in_cxx11 = Some(entry.depth() + 1);
                }
                dw::DW_TAG_subprogram => {
                    let Ok(mut ranges) = unit.die_ranges(entry) else { continue };
                    while let Ok(Some(range)) = ranges.next() {
                        contents.functions.entry(range.begin).or_insert(entry.offset());
                    }
                }
                _ => {}
            }
        }
        Some(contents)
    }
}

impl<'d, 'a> Entry<'d, 'a> {
    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.has_attr(name)
    }

    pub fn is(&self, other: &Entry<'d, 'a>) -> bool {
        Rc::ptr_eq(&self.unit, &other.unit) && self.entry.offset() == other.entry.offset()
    }

    fn beside(&self, entry: gimli::DebuggingInformationEntry<Reader<'a>>) -> Self {
        Entry { units: self.units.clone(), unit: self.unit.clone(), entry }
    }

    fn follow(&self, reference: AttributeValue<Reader<'a>>) -> Option<Self> {
        let (dwarf, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some(self.beside(self.unit.unit.entry(offset).ok()?)),
            AttributeValue::DebugInfoRef(offset) => (self.unit.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.unit.dwarf.sup()?, offset),
            _ => return None,
        };
        let headers = self.units.headers(dwarf);
        let header = *headers[..headers.partition_point(|header| header.offset().0 <= offset.0)].last()?;
        let unit = self.units.get(dwarf, header, None)?;
        let entry = unit.unit.entry(offset.to_unit_offset(&header)?).ok()?;
        Some(Entry { units: self.units.clone(), unit, entry })
    }

    pub fn origin(&self) -> Option<Self> {
        self.follow(self.entry.attr_value(dw::DW_AT_abstract_origin)?)
    }

    /// The entry, and then what it is an instance or the definition of, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'d, 'a> {
        let source =
            |it: &Self| it.origin().or_else(|| it.follow(it.entry.attr_value(dw::DW_AT_specification)?));
        std::iter::successors(Some(self.clone()), source).take(MAX_DEPTH)
    }

    /// An attribute from its [`Entry::lineage`], with the entry that has it.
    pub fn inherited(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader<'a>>)> {
        self.lineage().find_map(|entry| entry.entry.attr_value(name).map(|value| (entry, value)))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        let value = self.entry.attr_value(name)?;
        value.udata_value().or(value.sdata_value().map(|number| number as u64))
    }

    pub fn name(&self) -> Option<String> {
        let (owner, name) = self.inherited(dw::DW_AT_name)?;
        Some(text::decode(owner.unit.dwarf.attr_string(&owner.unit.unit, name).ok()?.slice()))
    }

    pub fn children(&self) -> Vec<Self> {
        let read = || {
            let mut tree = self.unit.unit.entries_tree(Some(self.entry.offset())).ok()?;
            let mut children = tree.root().ok()?.children();
            Some(std::iter::from_fn(|| Some(self.beside(children.next().ok()??.entry().clone()))).collect())
        };
        read().unwrap_or_default()
    }

    /// Its type, without qualifiers and aliases. `Some(None)` is `void`.
    pub fn plain_type(&self) -> Option<Option<Self>> {
        use dw::{
            DW_TAG_atomic_type, DW_TAG_const_type, DW_TAG_restrict_type, DW_TAG_typedef, DW_TAG_volatile_type,
        };
        let aliases = [
            DW_TAG_typedef,
            DW_TAG_const_type,
            DW_TAG_volatile_type,
            DW_TAG_restrict_type,
            DW_TAG_atomic_type,
        ];
        let mut typed = self.clone();
        for _ in 0..MAX_DEPTH {
            let Some((owner, reference)) = typed.inherited(dw::DW_AT_type) else { return Some(None) };
            typed = owner.follow(reference)?;
            if !aliases.contains(&typed.tag()) {
                return Some(Some(typed));
            }
        }
        None
    }

    /// The definition of a structure that is only declared in its unit. In C, units can mean different things by one name,
    /// so all that define it must give it one size.
    pub fn definition(&self) -> Option<Self> {
        let (name, main) = (self.name()?, self.unit.dwarf);
        let mut found: Option<Self> = None;
        for dwarf in [main].into_iter().chain(main.sup()) {
            for unit in
                self.units.headers(dwarf).iter().filter_map(|&header| self.units.get(dwarf, header, None))
            {
                let mut cursor = unit.unit.entries();
                while let Ok(Some(entry)) = cursor.next_dfs() {
                    let its_name = || dwarf.attr_string(&unit.unit, entry.attr_value(dw::DW_AT_name)?).ok();
                    let is_it = is_aggregate(entry.tag())
                        && entry.has_attr(dw::DW_AT_byte_size)
                        && its_name().is_some_and(|it| *it == *name.as_bytes());
                    if is_it {
                        let other =
                            Entry { units: self.units.clone(), unit: unit.clone(), entry: entry.clone() };
                        let size = other.number(dw::DW_AT_byte_size);
                        if found.get_or_insert(other).number(dw::DW_AT_byte_size) != size {
                            return None;
                        }
                    }
                }
            }
        }
        found
    }
}

pub fn is_aggregate(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}
