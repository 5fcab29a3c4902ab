//! Symbols of the Itanium C++ ABI, which GCC and Clang use everywhere but with Microsoft's libraries.
//!
//! The grammar is in section 5.1 of <https://itanium-cxx-abi.github.io/cxx-abi/abi.html>, and the methods of the
//! parser are named after its productions. A symbol is parsed once into [`Node`]s, and printed in any [`Style`].
//! Users' patterns rely on the spelling, with `{lambda(int)#1}` and `(long)3`. Constraints are parsed but not shown.
//!
//! The `cpp_demangle` crate does not do instead: it cannot read C++20's constrained parameters, and gets packs and
//! the parameters of constructor templates wrong.

mod expressions;
mod names;
mod parser;
mod print;
mod types;

use smallvec::SmallVec;

use parser::Parser;
pub use print::Style;

/// Both the parser and the printer recurse, and give up at this depth so that no symbol can overflow the stack.
const MAX_DEPTH: usize = 256;

/// A node's index. A back reference in the symbol shares the node that it refers to.
type Id = u32;
/// Nearly all lists are short, and allocating them would take a quarter of the parser's time.
type Ids = SmallVec<[Id; 4]>;

/// A run of [`Nodes::items`].
#[derive(Clone, Copy)]
struct Items {
    start: u32,
    len: u32,
}

/// A node owns nothing. Moving and dropping nodes that did took a third of the parser's time.
#[derive(Clone, Copy)]
enum Node<'a> {
    Text(&'a str),
    /// Text that is not in the symbol, as an index into [`Nodes::made_up`].
    MadeUp(usize),
    /// Text in which each `@` stands for the next of the nodes.
    Format(&'static str, Items),
    /// An expression with the precedence of its outermost operator. Lower numbers bind more tightly.
    Operation(Id, u8),
    /// Nodes between commas. As a template argument, it is a pack.
    List(Items),

    /// `scope::name`, where the scope may be a function.
    Scoped(Id, Id),
    /// A name and the list of its template arguments.
    Template(Id, Id),
    AbiTagged(Id, &'a str),
    /// A constructor or destructor, and its variant. Like a conversion, it has no return type in its symbol.
    Structor(Id, Option<&'static str>),
    /// `operator int`, with its type.
    Conversion(Id),
    /// The name of a closure type, and the names made up for the template parameters that it declares.
    Lambda(Id, Items),

    /// A C++20 module, which only takes up a place among the substitutions.
    Module,

    /// A function, or without a name a function's type.
    Function(Function),
    Qualified(Id, &'static str),
    Pointer(Id),
    /// With `&` or `&&`.
    Reference(Id, &'static str),
    MemberPointer {
        class: Id,
        member: Id,
    },
    Array {
        element: Id,
        size: Id,
    },

    /// A template parameter, by its index. Only the printer looks it up, because a back reference can carry it
    /// from the signature of one template into that of another, where it means that one's parameter.
    Parameter(usize),
    /// A pattern that is repeated for each element of the pack in it.
    Expansion(Id),
}

#[derive(Clone, Copy)]
struct Function {
    name: Option<Id>,
    result: Option<Id>,
    parameters: Id,
    /// What follows the parameters, such as ` const &`.
    qualifiers: Id,
}

struct Nodes<'a> {
    all: Vec<Node<'a>>,
    /// The nodes of all lists and formats.
    items: Vec<Id>,
    made_up: Vec<String>,
}

impl<'a> std::ops::Index<Id> for Nodes<'a> {
    type Output = Node<'a>;

    fn index(&self, id: Id) -> &Node<'a> {
        &self.all[id as usize]
    }
}

impl Nodes<'_> {
    fn items(&self, Items { start, len }: Items) -> &[Id] {
        &self.items[start as usize..][..len as usize]
    }
}

pub struct Symbol<'a> {
    nodes: Nodes<'a>,
    root: Id,
    /// What follows the mangled name, such as `._omp_fn.0`.
    pub suffix: &'a str,
}

impl<'a> Symbol<'a> {
    pub fn parse(symbol: &'a str) -> Option<Symbol<'a>> {
        let encoding = symbol.strip_prefix("_Z")?;
        // The two compilers write `A::x` in an expression differently, and nothing says whose symbol it is.
        [false, true].into_iter().find_map(|is_from_gcc| {
            let mut parser = Parser::new(encoding, is_from_gcc);
            let root = parser.encoding()?;
            let Parser { nodes, rest: suffix, .. } = parser;
            (suffix.is_empty() || suffix.starts_with('.')).then_some(Symbol { nodes, root, suffix })
        })
    }

    /// The variant of the constructor or destructor that it is, or that it is a thunk to.
    pub fn variant(&self) -> Option<&'static str> {
        let function = match self.nodes[self.root] {
            Node::Format(_, subject) => *self.nodes.items(subject).first()?,
            _ => self.root,
        };
        let Node::Function(Function { name, .. }) = self.nodes[function] else { return None };
        let Node::Structor(_, variant) = self.nodes[last_part(&self.nodes, name?).0] else { return None };
        variant
    }

    /// `None` if the name is too long, or refers to a template parameter that does not exist.
    pub fn print(&self, style: Style) -> Option<String> {
        print::print(&self.nodes, self.root, style)
    }
}

/// The last part of a name without its scopes, tags and template arguments, and the list of those arguments.
fn last_part(nodes: &Nodes, mut name: Id) -> (Id, Option<Id>) {
    let mut arguments = None;
    loop {
        match nodes[name] {
            Node::Scoped(_, inner) | Node::AbiTagged(inner, _) => name = inner,
            Node::Template(inner, list) => (name, arguments) = (inner, Some(list)),
            _ => return (name, arguments),
        }
    }
}
