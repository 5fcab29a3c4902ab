//! The productions for operators, and for the expressions in template arguments, `decltype` and constraints.

use super::parser::Parser;
use super::{Id, Node};

const POSTFIX: u8 = 1;
const PREFIX: u8 = 2;
const CONDITIONAL: u8 = 15;
const ASSIGNMENT: u8 = 16;

/// With their precedences.
#[rustfmt::skip]
const BINARY_OPERATORS: [(&str, (&str, u8)); 33] = [
    ("ds", (".*", 3)), ("pm", ("->*", 3)), ("ml", ("*", 4)), ("dv", ("/", 4)), ("rm", ("%", 4)),
    ("pl", ("+", 5)), ("mi", ("-", 5)), ("ls", ("<<", 6)), ("rs", (">>", 6)), ("ss", ("<=>", 7)),
    ("lt", ("<", 8)), ("gt", (">", 8)), ("le", ("<=", 8)), ("ge", (">=", 8)), ("eq", ("==", 9)), ("ne", ("!=", 9)),
    ("an", ("&", 10)), ("eo", ("^", 11)), ("or", ("|", 12)), ("aa", ("&&", 13)), ("oo", ("||", 14)),
    ("aS", ("=", ASSIGNMENT)), ("pL", ("+=", ASSIGNMENT)), ("mI", ("-=", ASSIGNMENT)), ("mL", ("*=", ASSIGNMENT)),
    ("dV", ("/=", ASSIGNMENT)), ("rM", ("%=", ASSIGNMENT)), ("aN", ("&=", ASSIGNMENT)), ("oR", ("|=", ASSIGNMENT)),
    ("eO", ("^=", ASSIGNMENT)), ("lS", ("<<=", ASSIGNMENT)), ("rS", (">>=", ASSIGNMENT)), ("cm", (",", 17)),
];

#[rustfmt::skip]
const OTHER_OPERATORS: [(&str, &str); 16] = [
    ("cl", "()"), ("ix", "[]"), ("pt", "->"), ("pp", "++"), ("mm", "--"), ("de", "*"), ("ad", "&"), ("ps", "+"),
    ("ng", "-"), ("nt", "!"), ("co", "~"), ("aw", " co_await"),
    ("nw", " new"), ("na", " new[]"), ("dl", " delete"), ("da", " delete[]"),
];

/// The expressions that have a fixed form: the format, a letter for each of its parts, and the precedence.
/// A part is a `t`ype, an `e`xpression, an `o`perand (an expression that may need parentheses), a source `n`ame,
/// a `l`ist of expressions, or a list of template `a`rguments.
#[rustfmt::skip]
const FORMS: [(&str, (&str, &str, u8)); 37] = [
    ("cl", ("@(@)", "ol", POSTFIX)), ("cp", ("(@)(@)", "el", POSTFIX)), ("ix", ("@[@]", "oe", POSTFIX)),
    ("dt", ("@.@", "oe", POSTFIX)), ("pt", ("@->@", "oe", POSTFIX)),
    ("pp_", ("++@", "o", PREFIX)), ("mm_", ("--@", "o", PREFIX)),
    ("pp", ("@++", "o", POSTFIX)), ("mm", ("@--", "o", POSTFIX)),
    ("de", ("*@", "o", PREFIX)), ("ad", ("&@", "o", PREFIX)), ("ps", ("+@", "o", PREFIX)),
    ("ng", ("-@", "o", PREFIX)), ("nt", ("!@", "o", PREFIX)), ("co", ("~@", "o", PREFIX)),
    ("aw", ("co_await @", "o", PREFIX)), ("dl", ("delete @", "o", PREFIX)), ("da", ("delete[] @", "o", PREFIX)),
    ("sc", ("static_cast<@>(@)", "te", 0)), ("dc", ("dynamic_cast<@>(@)", "te", 0)),
    ("cc", ("const_cast<@>(@)", "te", 0)), ("rc", ("reinterpret_cast<@>(@)", "te", 0)),
    ("st", ("sizeof (@)", "t", PREFIX)), ("sz", ("sizeof (@)", "e", PREFIX)),
    ("sZ", ("sizeof...(@)", "e", 0)), ("sP", ("sizeof...(@)", "a", 0)),
    ("at", ("alignof (@)", "t", PREFIX)), ("az", ("alignof (@)", "e", PREFIX)),
    ("ti", ("typeid (@)", "t", 0)), ("te", ("typeid (@)", "e", 0)), ("nx", ("noexcept (@)", "e", PREFIX)),
    ("tl", ("@{@}", "tl", 0)), ("il", ("{@}", "l", 0)), ("di", (".@ = @", "ne", 0)), ("dx", ("[@] = @", "ee", 0)),
    ("qu", ("@ ? @ : @", "oeo", CONDITIONAL)), ("u", ("@(@)", "na", POSTFIX)),
];

impl Parser<'_> {
    pub fn operator_name(&mut self) -> Option<Id> {
        if self.eat("cv") {
            let was_in_conversion = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.type_()?;
            self.is_in_conversion = was_in_conversion;
            return Some(self.add(Node::Conversion(target)));
        }
        let name = if self.eat("li") {
            format!("operator\"\"{}", self.source_name()?)
        } else if let Some((symbol, _)) = self.look_up(&BINARY_OPERATORS) {
            format!("operator{symbol}")
        } else {
            format!("operator{}", self.look_up(&OTHER_OPERATORS)?)
        };
        Some(self.made_up(name))
    }

    pub fn expression(&mut self) -> Option<Id> {
        self.recurse(|parser| {
            if let Some((symbol, precedence)) = parser.look_up(&BINARY_OPERATORS) {
                return parser.binary_expression(symbol, precedence);
            }
            if let Some((format, parts, precedence)) = parser.look_up(&FORMS) {
                return parser.form(format, parts, precedence);
            }
            match parser.peek() {
                [b'T', _] => {
                    let parameter = parser.template_param()?;
                    parser.with_template_args(parameter)
                }
                [b'f', _] => parser.function_param_or_fold(),
                [b'n', b'w' | b'a'] => parser.new_expression(),
                [b'r', b'q' | b'Q'] => parser.requires_expression(),
                _ if parser.eat("L") => parser.literal(),
                _ if parser.eat("cv") => parser.cast(),
                _ if parser.eat("gs") => parser.form("::@", "e", 0),
                _ if parser.eat("tw") => parser.form("throw @", "e", ASSIGNMENT),
                _ if parser.eat("tr") => Some(parser.text("throw")),
                _ if parser.eat("sr") => parser.qualified_unresolved_name(),
                _ if parser.eat("sp") => {
                    let pattern = parser.expression()?;
                    Some(parser.add(Node::Expansion(pattern)))
                }
                _ => parser.base_unresolved_name(),
            }
        })
    }

    /// An expression, in parentheses if its precedence is above `limit`.
    fn operand(&mut self, limit: u8) -> Option<Id> {
        let operand = self.expression()?;
        let is_loose = matches!(self.nodes[operand], Node::Operation(_, precedence) if precedence > limit);
        Some(if is_loose { self.format("(@)", &[operand]) } else { operand })
    }

    fn operation(&mut self, format: &'static str, parts: &[Id], precedence: u8) -> Id {
        let text = self.format(format, parts);
        self.add(Node::Operation(text, precedence))
    }

    fn form(&mut self, format: &'static str, letters: &str, precedence: u8) -> Option<Id> {
        let mut parts = Vec::new();
        for letter in letters.chars() {
            parts.push(match letter {
                't' => self.type_()?,
                'e' => self.expression()?,
                // `- -x` must not become `--x`.
                'o' => self.operand(POSTFIX.max(precedence - 1))?,
                'n' => self.source_name().map(|name| self.text(name))?,
                'l' => self.list_until("E", Self::expression)?,
                _ => self.list_until("E", Self::template_arg)?,
            });
        }
        Some(self.operation(format, &parts, precedence))
    }

    fn binary_expression(&mut self, symbol: &'static str, precedence: u8) -> Option<Id> {
        let parts = [self.operand(precedence)?, self.text(symbol), self.operand(precedence - 1)?];
        Some(match symbol {
            // Without parentheses, it would seem to end a list of template arguments.
            ">" | ">>" => self.format("(@ @ @)", &parts),
            "," => self.operation("@@ @", &parts, precedence),
            _ => self.operation("@ @ @", &parts, precedence),
        })
    }

    fn cast(&mut self) -> Option<Id> {
        let target = self.type_()?;
        let operands =
            if self.eat("_") { self.list_until("E", Self::expression)? } else { self.expression()? };
        Some(self.operation("(@)(@)", &[target, operands], PREFIX))
    }

    fn new_expression(&mut self) -> Option<Id> {
        let keyword = self.look_up(&[("nw", "new"), ("na", "new[]")])?;
        let mut head = self.text(keyword);
        if !self.eat("_") {
            let placement = self.list_until("_", Self::expression)?;
            head = self.format("@(@)", &[head, placement]);
        }
        let created = self.type_()?;
        let initializer = match self.peek() {
            [b'i', b'l'] => self.expression()?,
            _ if self.eat("pi") => self.form("(@)", "l", 0)?,
            _ => self.expect("E").map(|()| self.text(""))?,
        };
        Some(self.operation("@ @@", &[head, created, initializer], PREFIX))
    }

    fn function_param_or_fold(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return Some(self.text("this"));
        }
        let code = self.take(2)?;
        if code == "fp" || (code == "fL" && !self.digits().is_empty() && self.eat("p")) {
            self.cv_qualifiers();
            let number = self.index(10)? + 1;
            return Some(self.made_up(format!("{{parm#{number}}}")));
        }
        let (symbol, _) = self.look_up(&BINARY_OPERATORS)?;
        let (symbol, first) = (self.text(symbol), self.operand(PREFIX)?);
        Some(match code {
            "fl" => self.format("(... @ @)", &[symbol, first]),
            "fr" => self.format("(@ @ ...)", &[first, symbol]),
            _ => {
                let last = self.operand(PREFIX)?;
                self.format("(@ @ ... @ @)", &[first, symbol, symbol, last])
            }
        })
    }

    fn requires_expression(&mut self) -> Option<Id> {
        if self.take(2)? == "rQ" {
            self.list_until("_", Self::type_)?;
        }
        while !self.eat("E") {
            match self.take(1)? {
                "T" => self.type_()?,
                "X" | "Q" => self.expression()?,
                // These two go on from an `X`, and say `noexcept` and what the result must satisfy.
                "N" => continue,
                "R" => self.name()?.0,
                _ => return None,
            };
        }
        Some(self.text("requires {...}"))
    }

    fn literal(&mut self) -> Option<Id> {
        if let Some(text) =
            self.look_up(&[("b0E", "false"), ("b1E", "true"), ("DnE", "nullptr"), ("Dn0E", "nullptr")])
        {
            return Some(self.text(text));
        }
        if self.eat("_Z") || self.eat("Z") {
            let entity = self.encoding()?;
            self.expect("E")?;
            return Some(entity);
        }
        let (code, of_type) = (self.peek()[0], self.type_()?);
        let is_negative = self.eat("n");
        let digits = self.take_while(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'_'));
        self.expect("E")?;
        let value = if is_negative { self.made_up(format!("-{digits}")) } else { self.text(digits) };
        Some(match code {
            b'i' => value,
            // The symbol has only the type of a string, and only the bits of a floating-point number.
            b'A' => self.format("\"<@>\"", &[of_type]),
            b'f' | b'd' | b'e' | b'g' => self.format("(@)[@]", &[of_type, value]),
            _ => self.format("(@)@", &[of_type, value]),
        })
    }

    /// GCC writes the scope as a type, which can be referred back to. Clang lists its names, which cannot.
    fn qualified_unresolved_name(&mut self) -> Option<Id> {
        let starts_with_name = self.peek()[0].is_ascii_digit();
        let is_list =
            !self.is_from_gcc && (starts_with_name || self.is_at_nested_dependent_type() && self.eat("N"));
        let mut scope = if is_list && starts_with_name { self.simple_id()? } else { self.type_()? };
        while is_list && !self.eat("E") {
            let name = self.simple_id()?;
            scope = self.add(Node::Scoped(scope, name));
        }
        let name = self.base_unresolved_name()?;
        Some(self.add(Node::Scoped(scope, name)))
    }

    /// Whether a nested name comes next that starts with a template parameter or a `decltype`.
    fn is_at_nested_dependent_type(&mut self) -> bool {
        let start = self.rest;
        let is_dependent = self.eat("N")
            && (matches!(self.peek()[0], b'T' | b'D')
                || self
                    .substitution()
                    .is_some_and(|node| matches!(self.nodes[node], Node::Parameter(_) | Node::Format(..))));
        self.rest = start;
        is_dependent
    }

    fn base_unresolved_name(&mut self) -> Option<Id> {
        if self.eat("dn") {
            let class = if self.peek()[0].is_ascii_digit() { self.simple_id()? } else { self.type_()? };
            return Some(self.format("~@", &[class]));
        }
        self.eat("on");
        self.simple_id()
    }

    /// A name without a scope, and its template arguments.
    pub fn simple_id(&mut self) -> Option<Id> {
        let name = self.unqualified_name(None)?;
        self.with_template_args(name)
    }
}
