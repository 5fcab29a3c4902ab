//! From DWARF's types to [`Shape`]s.

use addr2line::gimli::{self, AttributeValue, constants as dw};

use super::entry::{Entry, MAX_DEPTH, is_aggregate};
use crate::binary::types::{Meaning, Member, Scalar, Shape, Structure, Type};

/// A signature has to stay small, so the other values of a larger enumeration show as numbers.
const MAX_ENUMERATORS: usize = 512;

impl<'d, 'a: 'd> Entry<'d, 'a> {
    /// The type of a variable or a member, the result of a function, or what a type refers to.
    pub fn its_type(&self) -> Type<'d> {
        let typed = self.clone();
        Type::lazy(move || match typed.plain_type() {
            Some(Some(kind)) => kind.shape(),
            Some(None) => Shape::Void,
            None => Shape::Opaque,
        })
    }

    /// For an entry that is a type, and no alias.
    pub fn shape(&self) -> Shape<'d> {
        match self.tag() {
            dw::DW_TAG_pointer_type if self.name().is_some_and(|name| name.starts_with('&')) => {
                Shape::Reference(self.its_type())
            }
            dw::DW_TAG_pointer_type => Shape::Pointer(self.its_type()),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => Shape::Reference(self.its_type()),
            dw::DW_TAG_unspecified_type => Shape::Scalar(Scalar::ADDRESS),
            dw::DW_TAG_subroutine_type => Shape::Function,
            dw::DW_TAG_array_type => self.array().unwrap_or(Shape::Opaque),
            tag if is_aggregate(tag) => self.aggregate(),
            _ => self.scalar().map_or(Shape::Opaque, Shape::Scalar),
        }
    }

    pub fn encoding(&self) -> Option<gimli::DwAte> {
        let AttributeValue::Encoding(encoding) = self.entry.attr_value(dw::DW_AT_encoding)? else {
            return None;
        };
        Some(encoding)
    }

    fn scalar(&self) -> Option<Scalar> {
        let bytes = self.number(dw::DW_AT_byte_size).filter(|bytes| (1..=8).contains(bytes))? as u8;
        let is_enumeration = self.tag() == dw::DW_TAG_enumeration_type;
        let encoding = self.encoding().or_else(|| self.plain_type()??.encoding());
        let is_signed = matches!(encoding, Some(dw::DW_ATE_signed | dw::DW_ATE_signed_char));
        if is_enumeration {
            let names = self.children().into_iter().take(MAX_ENUMERATORS);
            let names =
                names.filter_map(|it| Some((it.number(dw::DW_AT_const_value)?, it.name()?))).collect();
            return Some(Scalar { bytes, meaning: Meaning::Integer { is_signed, names } });
        }
        let meaning = match (encoding.filter(|_| self.tag() == dw::DW_TAG_base_type)?, bytes) {
            (dw::DW_ATE_boolean, 1) => Meaning::Bool,
            (dw::DW_ATE_float, 4 | 8) => Meaning::Float,
            _ if self.name().as_deref() == Some("char") => Meaning::Character { is_signed },
            (
                dw::DW_ATE_signed | dw::DW_ATE_signed_char | dw::DW_ATE_unsigned | dw::DW_ATE_unsigned_char,
                _,
            )
            | (dw::DW_ATE_UTF, _) => Meaning::Integer { is_signed, names: Vec::new() },
            _ => return None,
        };
        Some(Scalar { bytes, meaning })
    }

    /// Arrays of arrays are followed here and not lazily, so that a damaged file cannot make a size go round.
    fn array(&self) -> Option<Shape<'d>> {
        let (mut counts, mut innermost) = (Vec::new(), self.clone());
        loop {
            counts.extend(innermost.children().iter().map(|range| {
                range.number(dw::DW_AT_count).or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1))
            }));
            match innermost.plain_type()?? {
                _ if counts.is_empty() || counts.len() > MAX_DEPTH => return None,
                element if element.tag() == dw::DW_TAG_array_type && !element.children().is_empty() => {
                    innermost = element
                }
                _ => break,
            }
        }
        let wrap = |element, count| Type::of(Shape::Array { element, count });
        Some(counts.into_iter().rev().fold(innermost.its_type(), wrap).shape())
    }

    /// libstdc++'s `std::string`. clang leaves its members to that library's own debug information.
    pub fn is_std_string(&self) -> bool {
        self.name()
            .is_some_and(|name| name == "basic_string<char, std::char_traits<char>, std::allocator<char> >")
            && self.lineage().any(|it| it.unit.contents().in_cxx11.contains(&it.entry.offset()))
    }

    fn aggregate(&self) -> Shape<'d> {
        let name = self.name().unwrap_or_default();
        if self.is_std_string() {
            let whole = Structure { name: "std::string".into(), bytes: 32, members: Vec::new() };
            return Shape::Sequence {
                pointer: 0,
                count: 8,
                element: Type::of(Shape::Scalar(Scalar::CHAR)),
                whole,
            };
        }
        let Some(bytes) = self.number(dw::DW_AT_byte_size) else {
            let declared = self.clone();
            let definition = Type::lazy(move || declared.definition().map_or(Shape::Opaque, |it| it.shape()));
            return Shape::Incomplete { name, definition };
        };
        let children = self.children();
        if children.iter().any(|child| child.tag() == dw::DW_TAG_variant_part) {
            return Shape::Opaque;
        }
        let whole = Structure { name, bytes, members: children.iter().filter_map(Entry::member).collect() };
        match self.sequence(&whole) {
            Some((pointer, count, element)) => Shape::Sequence { pointer, count, element, whole },
            None => Shape::Structure(whole),
        }
    }

    pub fn is_data_member(&self) -> bool {
        matches!(self.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance) && !self.has(dw::DW_AT_declaration)
    }

    /// A virtual base has no fixed offset, and is left out.
    pub fn member(&self) -> Option<Member<'d>> {
        let has_offset = self.has(dw::DW_AT_data_member_location);
        let mut offset = if has_offset { self.number(dw::DW_AT_data_member_location)? } else { 0 };
        let mut bits = None;
        if let Some(width) = self.number(dw::DW_AT_bit_size) {
            // Before DWARF 4, bits count from the top of a unit of storage.
            let from_the_top = || {
                let storage = self.number(dw::DW_AT_byte_size)?.checked_add(offset)?.checked_mul(8)?;
                storage.wrapping_sub(self.number(dw::DW_AT_bit_offset)?).checked_sub(width)
            };
            let first = self.number(dw::DW_AT_data_bit_offset).or_else(from_the_top)?;
            (offset, bits) = (first / 8, Some(((first % 8) as u8, u8::try_from(width).ok()?)));
        }
        self.is_data_member().then(|| Member { name: self.name(), offset, bits, kind: self.its_type() })
    }

    /// The offsets of the pointer and the count, and the element, of a library's type that is known to have those.
    fn sequence(&self, whole: &Structure<'d>) -> Option<(u64, u64, Type<'d>)> {
        let member = |names: &[&str]| {
            whole.members.iter().find(|it| it.name.as_deref().is_some_and(|it| names.contains(&it)))
        };
        let (name, text) = (&whole.name, Type::of(Shape::Scalar(Scalar::CHAR)));
        if name.starts_with("basic_string_view<char,") {
            return Some((
                member(&["_M_str", "__data_"])?.offset,
                member(&["_M_len", "__size_"])?.offset,
                text,
            ));
        }
        if self.unit.contents().language != Some(dw::DW_LANG_Rust) {
            return None;
        }
        if name == "String" {
            let vector = member(&["vec"])?;
            let Shape::Sequence { pointer, count, .. } = vector.kind.shape() else { return None };
            return Some((vector.offset.checked_add(pointer)?, vector.offset.checked_add(count)?, text));
        }
        if name.starts_with("Vec<") {
            let element =
                self.children().into_iter().find(|it| it.tag() == dw::DW_TAG_template_type_parameter)?;
            let buffer = self.children().into_iter().find(|it| it.name().as_deref() == Some("buf"))?;
            return Some((buffer.offset_of_pointer(0)?, member(&["len"])?.offset, element.its_type()));
        }
        let (pointer, count) = (member(&["data_ptr"])?, member(&["length"])?);
        let Shape::Pointer(element) = pointer.kind.shape() else { return None };
        let is_text =
            ["&str", "&mut str", "alloc::boxed::Box<str,"].iter().any(|start| name.starts_with(start));
        // A pointer to another type of no fixed size, such as `&Path`, has the same two members.
        let is_slice = name.starts_with("&[") || name.starts_with("&mut [");
        (is_text || is_slice).then_some((pointer.offset, count.offset, if is_text { text } else { element }))
    }

    /// For a member: the offset of the first pointer in it, from the start of what it is a member of.
    fn offset_of_pointer(&self, depth: usize) -> Option<u64> {
        let kind = self.plain_type()?.filter(|_| depth < 8 && self.is_data_member())?;
        let within = match kind.tag() {
            dw::DW_TAG_pointer_type => 0,
            _ => kind.children().iter().take(4).find_map(|member| member.offset_of_pointer(depth + 1))?,
        };
        within.checked_add(self.number(dw::DW_AT_data_member_location)?)
    }
}
