//! The types of a program and the places of a function's parameters, apart from the format that they were read from.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

/// A type that is only looked at when it is needed, since types lead to each other in circles.
#[derive(Clone)]
pub struct Type<'a>(Rc<dyn Fn() -> Shape<'a> + 'a>);

impl<'a> Type<'a> {
    pub fn lazy(read: impl Fn() -> Shape<'a> + 'a) -> Type<'a> {
        Type(Rc::new(read))
    }

    pub fn of(shape: Shape<'a>) -> Type<'a> {
        Type::lazy(move || shape.clone())
    }

    pub fn shape(&self) -> Shape<'a> {
        (self.0)()
    }
}

#[derive(Clone)]
pub enum Shape<'a> {
    Void,
    /// One whose values cannot be shown, such as `long double` or a Rust enumeration with fields.
    Opaque,
    Scalar(Scalar),
    Pointer(Type<'a>),
    Reference(Type<'a>),
    Function,
    Array {
        element: Type<'a>,
        count: Option<u64>,
    },
    Structure(Structure<'a>),
    /// A structure that is only declared here. Its `definition` takes a search, and may be [`Shape::Opaque`].
    Incomplete {
        name: String,
        definition: Type<'a>,
    },
    /// A string or a slice, with the offsets of its pointer and of its count of elements.
    Sequence {
        pointer: u64,
        count: u64,
        element: Type<'a>,
        whole: Structure<'a>,
    },
}

impl Shape<'_> {
    pub fn bytes(&self) -> Option<u64> {
        match self {
            Shape::Scalar(scalar) => Some(scalar.bytes.into()),
            Shape::Pointer(_) | Shape::Reference(_) => Some(8),
            Shape::Structure(whole) | Shape::Sequence { whole, .. } => Some(whole.bytes),
            Shape::Array { element, count } => element.shape().bytes()?.checked_mul((*count)?),
            Shape::Void | Shape::Opaque | Shape::Function | Shape::Incomplete { .. } => None,
        }
    }
}

#[derive(Clone)]
pub struct Structure<'a> {
    pub name: String,
    pub bytes: u64,
    pub members: Vec<Member<'a>>,
}

#[derive(Clone)]
pub struct Member<'a> {
    /// A base class and an anonymous structure or union have none. Their members count as the outer one's.
    pub name: Option<String>,
    pub offset: u64,
    /// For a bit field: its first bit from that offset on, and its width.
    pub bits: Option<(u8, u8)>,
    pub kind: Type<'a>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    /// From 1 to 8.
    pub bytes: u8,
    pub meaning: Meaning,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Meaning {
    /// Nothing is known of it.
    Raw,
    Address,
    FunctionAddress,
    Bool,
    Float,
    Character {
        is_signed: bool,
    },
    /// An enumeration has names for some of its values.
    Integer {
        is_signed: bool,
        names: Vec<(u64, String)>,
    },
    /// These are for the C library's functions.
    Errno,
    OpenFlags,
    FileMode,
    /// The names of its bits. One with no bits names the number 0.
    Flags(Vec<(u64, String)>),
}

impl Scalar {
    pub const RAW: Scalar = Scalar { bytes: 8, meaning: Meaning::Raw };
    pub const ADDRESS: Scalar = Scalar { bytes: 8, meaning: Meaning::Address };
    pub const CHAR: Scalar = Scalar { bytes: 1, meaning: Meaning::Character { is_signed: true } };

    pub const fn integer(bytes: u8, is_signed: bool) -> Scalar {
        Scalar { bytes, meaning: Meaning::Integer { is_signed, names: Vec::new() } }
    }

    pub fn is_signed(&self) -> bool {
        matches!(
            self.meaning,
            Meaning::Character { is_signed: true } | Meaning::Integer { is_signed: true, .. }
        )
    }
}

/// Where some of a value's bytes are. Registers go by DWARF's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Home {
    /// In its low bytes.
    Register(u8),
    /// At an offset from the address in a register.
    Memory(u8, i64),
    /// At the address that is stored at such a place.
    Indirect(u8, i64),
    /// For a result: at the address that the call was given as a hidden first argument.
    BehindFirstArgument,
    Constant(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Piece {
    pub offset: u64,
    pub bytes: u64,
    pub home: Home,
}

impl Piece {
    pub fn whole(home: Home) -> Piece {
        Piece { offset: 0, bytes: u64::MAX, home }
    }
}

/// A parameter at a function's first instruction, or its result at a return.
#[derive(Clone)]
pub struct Variable<'a> {
    pub name: String,
    pub kind: Type<'a>,
    /// What no piece covers is unknown.
    pub pieces: Vec<Piece>,
}

pub struct Declaration<'a> {
    pub parameters: Vec<Variable<'a>>,
    /// `None` for a function without one.
    pub result: Option<Variable<'a>>,
}
