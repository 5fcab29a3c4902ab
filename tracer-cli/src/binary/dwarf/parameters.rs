//! A function's signature, from its debug information.
//!
//! Optimized code says which register each parameter arrives in. Unoptimized code only says where it is stored
//! later, so the System V calling convention is followed, up to the first type that leaves any doubt.

use std::rc::Rc;

use addr2line::gimli::{self, AttributeValue, DwAt, constants as dw};
use iced_x86::Register;

use super::{Dwarf, Reader, is_assembly};
use crate::binary::signature::{ARGUMENTS, Kind, RESULT, Signature};
use crate::text;

/// References are followed no further than this, as damaged ones can go round.
const MAX_DEPTH: usize = 32;
const MAX_PARAMETERS: usize = 256;
/// How many members of one aggregate are looked at, nested ones included.
const MAX_MEMBERS: usize = 4096;
const FLOAT_REGISTERS: usize = 8;

/// The integer registers, by DWARF's numbers.
const REGISTERS: [Register; 16] = {
    use Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
    [RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15]
};

#[derive(Clone)]
struct Entry<'d, 'a> {
    dwarf: &'d gimli::Dwarf<Reader<'a>>,
    unit: Rc<gimli::Unit<Reader<'a>>>,
    entry: gimli::DebuggingInformationEntry<Reader<'a>>,
}

/// How a value is passed.
enum ParameterClass {
    Integer(Kind),
    /// In this many registers of each class, if all of them are free.
    Parts {
        integers: usize,
        floats: usize,
    },
    /// On the stack as an argument, and through a hidden first argument as a result.
    Memory,
    /// On the stack as an argument, and in the x87's registers as a result.
    Extended,
    /// The caller makes a copy, and passes its address.
    Reference,
    Unknown,
}

impl Dwarf {
    /// `is_copy` says that the compiler has made the function from another, and may pass it other things.
    pub fn signature(&self, address: u64, is_copy: bool) -> Option<Signature> {
        self.with_dependent(|storage, tables| {
            let unit = tables.finish(storage, tables.context.find_dwarf_and_unit(address))?;
            Some(signature(&find_function(unit, address)?, address, is_copy))
        })
    }
}

fn signature(function: &Entry, address: u64, is_copy: bool) -> Signature {
    let is_changed = function.inherited(dw::DW_AT_calling_convention).is_some_and(|(_, convention)| {
        !matches!(convention, AttributeValue::CallingConvention(dw::DW_CC_normal))
    });
    let is_conventional = !is_copy && !is_changed;
    let result = function.passing();
    let (mut integers, mut floats) =
        (usize::from(matches!(result, ParameterClass::Memory | ParameterClass::Reference)), 0);
    let mut is_certain = is_conventional && !matches!(result, ParameterClass::Unknown);
    let mut parameters = Vec::new();
    for (index, parameter) in function.parameters().into_iter().take(MAX_PARAMETERS).enumerate() {
        let passing = parameter.passing();
        let (more_integers, more_floats) = match passing {
            ParameterClass::Integer(_) | ParameterClass::Reference => (1, 0),
            ParameterClass::Parts { integers, floats } => (integers, floats),
            ParameterClass::Memory | ParameterClass::Extended | ParameterClass::Unknown => (0, 0),
        };
        is_certain &= !matches!(passing, ParameterClass::Unknown);
        let by_convention = ARGUMENTS.get(integers).copied().filter(|_| is_certain);
        if integers + more_integers <= ARGUMENTS.len() && floats + more_floats <= FLOAT_REGISTERS {
            (integers, floats) = (integers + more_integers, floats + more_floats);
        }
        let register = match parameter.entry.attr_value(dw::DW_AT_location) {
            // A caller that can see that it is unused need not pass it.
            None if function.inherited(dw::DW_AT_external).is_none() => None,
            location => by_convention.or_else(|| parameter.register_at(location?, address)),
        };
        let kind = if let ParameterClass::Integer(kind) = passing { Some(kind) } else { None };
        parameters
            .push((parameter.name().unwrap_or_else(|| format!("arg{}", index + 1)), register.zip(kind)));
    }
    let result = if let (ParameterClass::Integer(kind), true) = (result, is_conventional) {
        Some((RESULT, kind))
    } else {
        None
    };
    Signature { parameters, result }
}

fn find_function<'d, 'a>(found: gimli::UnitRef<'d, Reader<'a>>, address: u64) -> Option<Entry<'d, 'a>> {
    // An entry owns its unit, since a reference can lead to one that nobody has parsed yet.
    let (dwarf, mut unit) = (found.dwarf, found.dwarf.unit(found.header).ok()?);
    unit.copy_relocated_attributes(&found);
    let mut cursor = found.entries();
    // An assembler describes functions as having no parameters.
    if is_assembly(cursor.next_dfs().ok()??) {
        return None;
    }
    loop {
        let entry = cursor.next_dfs().ok()??;
        if entry.tag() == dw::DW_TAG_subprogram
            && let Ok(mut ranges) = found.die_ranges(entry)
            && std::iter::from_fn(|| ranges.next().ok()?).any(|range| range.begin == address)
        {
            return Some(Entry { dwarf, unit: Rc::new(unit), entry: entry.clone() }).filter(Entry::has_types);
        }
    }
}

impl<'a> Entry<'_, 'a> {
    /// Line tables alone (`-g1`) come with functions, but with no types or parameters.
    fn has_types(&self) -> bool {
        let mut cursor = self.unit.entries();
        let mut tags = std::iter::from_fn(|| Some(cursor.next_dfs().ok()??.tag()));
        tags.any(|tag| {
            matches!(tag, dw::DW_TAG_base_type | dw::DW_TAG_formal_parameter | dw::DW_TAG_imported_unit)
        })
    }

    fn follow(&self, reference: AttributeValue<Reader<'a>>) -> Option<Self> {
        let (dwarf, offset) = match reference {
            AttributeValue::UnitRef(offset) => {
                return Some(Entry { entry: self.unit.entry(offset).ok()?, ..self.clone() });
            }
            AttributeValue::DebugInfoRef(offset) => (self.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.dwarf.sup()?, offset),
            _ => return None,
        };
        let mut headers = dwarf.units();
        let mut headers = std::iter::from_fn(|| headers.next().ok()?);
        let (offset, header) = headers.find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
        let unit = Rc::new(dwarf.unit(header).ok()?);
        Some(Entry { dwarf, entry: unit.entry(offset).ok()?, unit })
    }

    fn origin(&self) -> Option<Self> {
        self.follow(self.entry.attr_value(dw::DW_AT_abstract_origin)?)
    }

    /// An attribute of its own, or of what it is an instance or the definition of; with the entry that has it.
    fn inherited(&self, name: DwAt) -> Option<(Self, AttributeValue<Reader<'a>>)> {
        let source =
            |it: &Self| it.origin().or_else(|| it.follow(it.entry.attr_value(dw::DW_AT_specification)?));
        let mut chain = std::iter::successors(Some(self.clone()), source).take(MAX_DEPTH);
        chain.find_map(|entry| entry.entry.attr_value(name).map(|value| (entry, value)))
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        let value = self.entry.attr_value(name)?;
        value.udata_value().or(value.sdata_value().map(|number| number as u64))
    }

    fn name(&self) -> Option<String> {
        let (owner, name) = self.inherited(dw::DW_AT_name)?;
        Some(text::decode(owner.dwarf.attr_string(&owner.unit, name).ok()?.slice()))
    }

    fn children(&self) -> Vec<Self> {
        let read = || {
            let mut tree = self.unit.entries_tree(Some(self.entry.offset())).ok()?;
            let mut children = tree.root().ok()?.children();
            let next = || {
                Some(Entry {
                    entry: children.next().ok()??.entry().clone(),
                    dwarf: self.dwarf,
                    unit: self.unit.clone(),
                })
            };
            Some(std::iter::from_fn(next).collect())
        };
        read().unwrap_or_default()
    }

    fn own_parameters(&self) -> Vec<Self> {
        let unpacked = self.children().into_iter().flat_map(|child| match child.entry.tag() {
            dw::DW_TAG_GNU_formal_parameter_pack => child.children(),
            _ => vec![child],
        });
        unpacked.filter(|child| child.entry.tag() == dw::DW_TAG_formal_parameter).collect()
    }

    /// In the order of the source. An instance of an inline function may list them in another, or not all.
    fn parameters(&self) -> Vec<Self> {
        let own = self.own_parameters();
        let Some(origin) = self.origin() else { return own };
        let place = |entry: &Entry| (entry.unit.header.offset(), entry.entry.offset());
        let instance = |declared: &Entry| {
            own.iter().find(|it| it.origin().is_some_and(|origin| place(&origin) == place(declared)))
        };
        // gcc declares hidden parameters of constructors and destructors that most of their variants do not have.
        let is_hidden = |declared: &Entry| {
            declared.name().is_some_and(|name| name == "__in_chrg" || name == "__vtt_parm")
        };
        let declared = origin.own_parameters().into_iter();
        declared.filter_map(|it| instance(&it).cloned().or_else(|| (!is_hidden(&it)).then_some(it))).collect()
    }

    fn register_at(&self, location: AttributeValue<Reader<'a>>, address: u64) -> Option<Register> {
        // A single location holds once the prologue has put the value there, so only a list is of use.
        let mut list = self.dwarf.attr_locations(&self.unit, location).ok()??;
        let first = std::iter::from_fn(|| list.next().ok()?)
            .find(|it| (it.range.begin..it.range.end).contains(&address))?;
        let &[operation] = first.data.0.slice() else { return None };
        REGISTERS.get(usize::from(operation.checked_sub(dw::DW_OP_reg0.0)?)).copied()
    }

    /// Its type, without qualifiers and aliases. `Some(None)` is `void`.
    fn plain_type(&self) -> Option<Option<Self>> {
        let mut typed = self.clone();
        for _ in 0..MAX_DEPTH {
            let Some((owner, reference)) = typed.inherited(dw::DW_AT_type) else { return Some(None) };
            typed = owner.follow(reference)?;
            let is_alias = [
                dw::DW_TAG_typedef,
                dw::DW_TAG_const_type,
                dw::DW_TAG_volatile_type,
                dw::DW_TAG_restrict_type,
                dw::DW_TAG_atomic_type,
            ];
            if !is_alias.contains(&typed.entry.tag()) {
                return Some(Some(typed));
            }
        }
        None
    }

    /// Of a parameter, or of a function's result.
    fn passing(&self) -> ParameterClass {
        match self.plain_type() {
            Some(Some(kind)) if kind.is_aggregate() => kind.aggregate_passing(),
            Some(Some(kind)) => kind.scalar_passing(),
            Some(None) => ParameterClass::Parts { integers: 0, floats: 0 },
            None => ParameterClass::Unknown,
        }
    }

    fn is_aggregate(&self) -> bool {
        matches!(self.entry.tag(), dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
    }

    fn encoding(&self) -> Option<gimli::DwAte> {
        let AttributeValue::Encoding(encoding) = self.entry.attr_value(dw::DW_AT_encoding)? else {
            return None;
        };
        Some(encoding)
    }

    fn scalar_passing(&self) -> ParameterClass {
        let bytes = self.number(dw::DW_AT_byte_size).unwrap_or(0);
        let integer = |signed, names| ParameterClass::Integer(Kind::Integer { bytes, signed, names });
        match (self.entry.tag(), self.encoding(), bytes) {
            (dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type, ..) => {
                ParameterClass::Integer(Kind::Pointer)
            }
            (dw::DW_TAG_enumeration_type, encoding, 1..=8) => {
                let encoding = encoding.or_else(|| self.plain_type()??.encoding());
                let names = self
                    .children()
                    .into_iter()
                    .filter_map(|it| Some((it.number(dw::DW_AT_const_value)?, it.name()?)));
                integer(matches!(encoding, Some(dw::DW_ATE_signed | dw::DW_ATE_signed_char)), names.collect())
            }
            (dw::DW_TAG_base_type, Some(encoding), _) => match (encoding, bytes) {
                (dw::DW_ATE_boolean, 1) => ParameterClass::Integer(Kind::Bool),
                (dw::DW_ATE_signed_char | dw::DW_ATE_unsigned_char, 1)
                    if self.name().as_deref() == Some("char") =>
                {
                    ParameterClass::Integer(Kind::Character { signed: encoding == dw::DW_ATE_signed_char })
                }
                (dw::DW_ATE_signed | dw::DW_ATE_signed_char, 1..=8) => integer(true, Vec::new()),
                (dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char | dw::DW_ATE_UTF, 1..=8) => {
                    integer(false, Vec::new())
                }
                (dw::DW_ATE_float | dw::DW_ATE_complex_float, 1..=8) => {
                    ParameterClass::Parts { integers: 0, floats: 1 }
                }
                (dw::DW_ATE_complex_float, 16) => ParameterClass::Parts { integers: 0, floats: 2 },
                (dw::DW_ATE_float, 16) if self.name().as_deref() == Some("long double") => {
                    ParameterClass::Extended
                }
                _ => ParameterClass::Unknown,
            },
            _ => ParameterClass::Unknown,
        }
    }

    fn aggregate_passing(&self) -> ParameterClass {
        let convention = self.entry.attr_value(dw::DW_AT_calling_convention);
        let is = |wanted| convention == Some(AttributeValue::CallingConvention(wanted));
        if is(dw::DW_CC_pass_by_reference) || (convention.is_none() && self.has_destructor()) {
            return ParameterClass::Reference;
        }
        let mut fields =
            Fields { is_integer: [None; 2], is_trivial: is(dw::DW_CC_pass_by_value), budget: MAX_MEMBERS };
        match self.number(dw::DW_AT_byte_size).filter(|_| fields.add(self, 0, 0).is_some()) {
            Some(17..) => ParameterClass::Memory,
            Some(_) => {
                let count = |class| fields.is_integer.iter().filter(|&&it| it == Some(class)).count();
                ParameterClass::Parts { integers: count(true), floats: count(false) }
            }
            None => ParameterClass::Unknown,
        }
    }

    /// One that the source has written.
    fn has_destructor(&self) -> bool {
        self.children().iter().any(|member| {
            let is_implicit = [dw::DW_AT_artificial, dw::DW_AT_defaulted, dw::DW_AT_deleted]
                .iter()
                .any(|&it| member.entry.has_attr(it));
            member.entry.tag() == dw::DW_TAG_subprogram
                && !is_implicit
                && member.name().is_some_and(|name| name.starts_with('~'))
        })
    }
}

/// The classes of an aggregate's first two words.
struct Fields {
    is_integer: [Option<bool>; 2],
    /// The compiler has said that it is copied bit by bit. Otherwise any member function leaves that in doubt.
    is_trivial: bool,
    budget: usize,
}

impl Fields {
    /// `None` if there is any doubt.
    fn add(&mut self, kind: &Entry, offset: u64, depth: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        if kind.entry.tag() == dw::DW_TAG_array_type && !kind.entry.has_attr(dw::DW_AT_GNU_vector) {
            let element = kind.plain_type()??;
            let (step, mut count) = (element.number(dw::DW_AT_byte_size).unwrap_or(8), 1u64);
            for range in kind.children() {
                let last = || range.number(dw::DW_AT_upper_bound)?.checked_add(1);
                count = count.saturating_mul(range.number(dw::DW_AT_count).or_else(last).unwrap_or(0));
            }
            let mut offsets =
                (0..count.min(16)).map(|index| offset.saturating_add(index.saturating_mul(step)));
            return offsets.try_for_each(|offset| self.add(&element, offset, depth + 1));
        }
        if !kind.is_aggregate() {
            let is_integer = match kind.scalar_passing() {
                ParameterClass::Integer(_) => true,
                ParameterClass::Parts { integers: 0, floats: 1 } => false,
                _ => return None,
            };
            // A packed structure with a misaligned member goes to memory.
            offset.checked_rem(kind.number(dw::DW_AT_byte_size).unwrap_or(8)).filter(|&rest| rest == 0)?;
            let word = self.is_integer.get_mut((offset / 8) as usize);
            word.into_iter().for_each(|word| *word = Some(is_integer || *word == Some(true)));
            return Some(());
        }
        kind.number(dw::DW_AT_byte_size)?;
        for member in kind.children() {
            let is_static = member.entry.has_attr(dw::DW_AT_declaration);
            match member.entry.tag() {
                dw::DW_TAG_subprogram if !self.is_trivial => return None,
                dw::DW_TAG_member | dw::DW_TAG_inheritance if !is_static => {
                    let word_of_bits =
                        member.number(dw::DW_AT_data_bit_offset).map_or(0, |bits| bits / 64 * 8);
                    let at = member.number(dw::DW_AT_data_member_location).unwrap_or(word_of_bits);
                    self.add(&member.plain_type()??, offset.saturating_add(at), depth + 1)?;
                }
                _ => {}
            }
        }
        Some(())
    }
}
