//! The parser's state, and the productions that names, types and expressions all use.

use super::{Id, Ids, Items, MAX_DEPTH, Node, Nodes};

pub struct Parser<'a> {
    pub rest: &'a str,
    pub nodes: Nodes<'a>,
    /// What `S_`, `S0_`, `S1_` and so on refer to.
    pub substitutions: Vec<Id>,
    pub is_from_gcc: bool,
    /// In `operator T<int>`, the template arguments are the operator's and not the type's.
    pub is_in_conversion: bool,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, is_from_gcc: bool) -> Parser<'a> {
        Parser {
            rest,
            // Real symbols have a node for every two or three bytes, and a substitution for every six.
            nodes: Nodes {
                all: Vec::with_capacity(rest.len() / 2),
                items: Vec::with_capacity(rest.len() / 4),
                made_up: Vec::new(),
            },
            substitutions: Vec::with_capacity(rest.len() / 6),
            is_from_gcc,
            is_in_conversion: false,
            depth: 0,
        }
    }

    /// The next two bytes, with zeros past the end.
    pub fn peek(&self) -> [u8; 2] {
        [0, 1].map(|index| self.rest.as_bytes().get(index).copied().unwrap_or(0))
    }

    pub fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    pub fn take_while(&mut self, is_wanted: fn(&u8) -> bool) -> &'a str {
        self.take(self.rest.bytes().take_while(is_wanted).count()).unwrap_or_default()
    }

    /// Takes `code` if it comes next.
    #[inline]
    pub fn eat(&mut self, code: &str) -> bool {
        // Nearly all tries fail at the first byte, and then need no call of `memcmp`.
        self.rest.as_bytes().first() == code.as_bytes().first()
            && self.rest.starts_with(code)
            && self.take(code.len()).is_some()
    }

    pub fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// Takes the first code in `table` that comes next, and returns its value.
    pub fn look_up<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, value)| value)
    }

    #[inline]
    pub fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.all.push(node);
        self.nodes.all.len() as Id - 1
    }

    pub fn text(&mut self, text: &'a str) -> Id {
        self.add(Node::Text(text))
    }

    pub fn made_up(&mut self, text: String) -> Id {
        self.nodes.made_up.push(text);
        self.add(Node::MadeUp(self.nodes.made_up.len() - 1))
    }

    pub fn items(&mut self, nodes: &[Id]) -> Items {
        let start = self.nodes.items.len() as u32;
        nodes.iter().for_each(|&node| self.nodes.items.push(node));
        Items { start, len: nodes.len() as u32 }
    }

    pub fn list(&mut self, nodes: &[Id]) -> Id {
        let items = self.items(nodes);
        self.add(Node::List(items))
    }

    pub fn format(&mut self, format: &'static str, parts: &[Id]) -> Id {
        let parts = self.items(parts);
        self.add(Node::Format(format, parts))
    }

    /// Lets later parts of the symbol refer back to `node`.
    pub fn substitutable(&mut self, node: Id) -> Id {
        self.substitutions.push(node);
        node
    }

    /// Every cycle in the grammar goes through this, which limits the depth.
    pub fn recurse<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    pub fn list_until(&mut self, end: &str, item: fn(&mut Self) -> Option<Id>) -> Option<Id> {
        let mut items = Ids::new();
        while !self.eat(end) {
            items.push(item(self)?);
        }
        Some(self.list(&items))
    }

    pub fn digits(&mut self) -> &'a str {
        self.take_while(u8::is_ascii_digit)
    }

    /// `_` is 0, `0_` is 1, `1_` is 2, and so on.
    pub fn index(&mut self, radix: u32) -> Option<usize> {
        let digits = self.take_while(u8::is_ascii_alphanumeric);
        self.expect("_")?;
        if digits.is_empty() {
            return Some(0);
        }
        Some(usize::from(u16::from_str_radix(digits, radix).ok()?) + 1)
    }

    /// An identifier after its length.
    pub fn source_name(&mut self) -> Option<&'a str> {
        let len = self.digits().parse().ok()?;
        self.take(len)
    }

    fn in_std(&mut self, name: &'a str) -> Id {
        let (scope, name) = (self.text("std"), self.text(name));
        self.add(Node::Scoped(scope, name))
    }

    pub fn substitution(&mut self) -> Option<Id> {
        self.expect("S")?;
        let simple =
            self.look_up(&[("a", "allocator"), ("b", "basic_string"), ("s", "string"), ("o", "ostream")]);
        if let Some(name) = simple {
            return Some(self.in_std(name));
        }
        if let Some(name) = self.look_up(&[("i", "basic_istream"), ("d", "basic_iostream")]) {
            let (name, arguments) = (self.in_std(name), self.text("char, std::char_traits<char>"));
            return Some(self.add(Node::Template(name, arguments)));
        }
        let index = self.index(36)?;
        self.substitutions.get(index).copied()
    }

    pub fn template_param(&mut self) -> Option<Id> {
        self.expect("T")?;
        // Only constraints and the signatures of lambdas name the level of their template.
        if self.eat("L") {
            self.index(10)?;
        }
        let index = self.index(10)?;
        Some(self.add(Node::Parameter(index)))
    }

    /// `name` with the template arguments that follow it, if any do.
    pub fn with_template_args(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let was_in_conversion = std::mem::take(&mut self.is_in_conversion);
        let mut arguments = Ids::new();
        while !self.eat("E") {
            if self.peek()[0] == b'Q' {
                self.skip_requires_clause()?;
            } else {
                arguments.push(self.template_arg()?);
            }
        }
        self.is_in_conversion = was_in_conversion;
        let list = self.list(&arguments);
        Some(self.add(Node::Template(name, list)))
    }

    pub fn template_arg(&mut self) -> Option<Id> {
        while self.is_at_template_param_decl() {
            self.template_param_decl()?;
        }
        if self.eat("X") {
            let expression = self.expression()?;
            self.expect("E")?;
            Some(expression)
        } else if self.eat("J") || self.eat("I") {
            self.recurse(|parser| parser.list_until("E", Self::template_arg))
        } else if self.peek()[0] == b'L' {
            self.expression()
        } else {
            self.type_()
        }
    }

    pub fn is_at_template_param_decl(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// Returns what stands before the parameter's name, and the stem of the name to make up for it.
    pub fn template_param_decl(&mut self) -> Option<(Id, &'static str)> {
        self.recurse(|parser| match parser.take(2)? {
            "Ty" => Some((parser.text("typename"), "$T")),
            "Tk" => Some((parser.name()?.0, "$T")),
            "Tn" => Some((parser.type_()?, "$N")),
            "Tp" => {
                let (kind, stem) = parser.template_param_decl()?;
                Some((parser.format("@...", &[kind]), stem))
            }
            "Tt" => {
                let mut kinds = Ids::new();
                while parser.is_at_template_param_decl() {
                    kinds.push(parser.template_param_decl()?.0);
                }
                parser.skip_requires_clause()?;
                parser.expect("E")?;
                let kinds = parser.list(&kinds);
                Some((parser.format("template<@> typename", &[kinds]), "$TT"))
            }
            _ => None,
        })
    }

    /// A constraint is not shown, but later parts of the symbol can refer back into it.
    pub fn skip_requires_clause(&mut self) -> Option<()> {
        if self.eat("Q") {
            self.expression()?;
        }
        Some(())
    }
}
