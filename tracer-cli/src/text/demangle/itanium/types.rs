//! The productions for types.

use smallvec::smallvec;

use super::parser::Parser;
use super::{Function, Id, Ids, Node};

const BUILTIN_TYPES: [(&str, &str); 32] = [
    ("v", "void"),
    ("i", "int"),
    ("c", "char"),
    ("b", "bool"),
    ("m", "unsigned long"),
    ("j", "unsigned int"),
    ("l", "long"),
    ("a", "signed char"),
    ("h", "unsigned char"),
    ("s", "short"),
    ("t", "unsigned short"),
    ("x", "long long"),
    ("y", "unsigned long long"),
    ("n", "__int128"),
    ("o", "unsigned __int128"),
    ("w", "wchar_t"),
    ("f", "float"),
    ("d", "double"),
    ("e", "long double"),
    ("g", "__float128"),
    ("z", "..."),
    ("Da", "auto"),
    ("Dc", "decltype(auto)"),
    ("Dn", "std::nullptr_t"),
    ("Du", "char8_t"),
    ("Ds", "char16_t"),
    ("Di", "char32_t"),
    ("Df", "decimal32"),
    ("Dd", "decimal64"),
    ("De", "decimal128"),
    ("Dh", "half"),
    ("DF16b", "std::bfloat16_t"),
];

impl Parser<'_> {
    pub fn type_(&mut self) -> Option<Id> {
        self.recurse(|parser| {
            if matches!(parser.peek()[0], b'a'..=b'z' | b'D')
                && let Some(name) = parser.look_up(&BUILTIN_TYPES)
            {
                return Some(parser.text(name));
            }
            if parser.eat("DF") {
                let bits = parser.digits();
                let extended = parser.look_up(&[("_", ""), ("x", "x")])?;
                return Some(parser.made_up(format!("_Float{bits}{extended}")));
            }
            // A type that is only a back reference does not become another one.
            let start = parser.rest;
            if matches!(parser.peek(), [b'S', second] if second != b't') {
                let substitute = parser.substitution()?;
                let has_arguments = parser.peek()[0] == b'I' && !parser.is_in_conversion;
                if !has_arguments && !matches!(parser.nodes[substitute], Node::Module) {
                    return Some(substitute);
                }
                parser.rest = start;
            }
            let compound = parser.compound_type()?;
            Some(parser.substitutable(compound))
        })
    }

    fn compound_type(&mut self) -> Option<Id> {
        let qualifiers = self.cv_qualifiers();
        if matches!(self.peek(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x']) {
            return self.function_type(qualifiers);
        }
        let node = match self.peek() {
            _ if !qualifiers.is_empty() => Node::Qualified(self.type_()?, qualifiers),
            [b'N' | b'Z' | b'S' | b'W' | b'0'..=b'9', _] | [b'U', b'l' | b't'] => {
                return Some(self.name()?.0);
            }
            [b'D', b't' | b'T'] => return self.decltype(),
            [b'T', b's' | b'u' | b'e'] => {
                let format = self.look_up(&[("Ts", "struct @"), ("Tu", "union @"), ("Te", "enum @")])?;
                let name = self.name()?.0;
                return Some(self.format(format, &[name]));
            }
            [b'T', _] => {
                let parameter = self.template_param()?;
                if self.peek()[0] != b'I' || self.is_in_conversion {
                    return Some(parameter);
                }
                self.substitutable(parameter);
                return self.with_template_args(parameter);
            }
            _ if self.eat("P") => Node::Pointer(self.type_()?),
            _ if self.eat("R") => Node::Reference(self.type_()?, "&"),
            _ if self.eat("O") => Node::Reference(self.type_()?, "&&"),
            _ if self.eat("M") => Node::MemberPointer { class: self.type_()?, member: self.type_()? },
            _ if self.eat("A") => Node::Array { size: self.dimension()?, element: self.type_()? },
            _ if self.eat("Dp") => Node::Expansion(self.type_()?),
            _ => return self.extended_type(),
        };
        Some(self.add(node))
    }

    /// The types of compilers' extensions, and constrained placeholders.
    fn extended_type(&mut self) -> Option<Id> {
        let (format, parts): (_, Ids) = if let Some(format) =
            self.look_up(&[("C", "@ complex"), ("G", "@ imaginary")])
        {
            (format, smallvec![self.type_()?])
        } else if let Some(format) = self.look_up(&[("Dk", "@ auto"), ("DK", "@ decltype(auto)")]) {
            (format, smallvec![self.name()?.0])
        } else if let Some(format) = self.look_up(&[("DB", "_BitInt(@)"), ("DU", "unsigned _BitInt(@)")]) {
            (format, smallvec![self.dimension()?])
        } else if self.eat("Dv") {
            let size = self.dimension()?;
            ("@ __vector(@)", smallvec![self.type_()?, size])
        } else if self.eat("U") {
            let qualifier = self.simple_id()?;
            ("@ @", smallvec![self.type_()?, qualifier])
        } else {
            self.expect("u")?;
            let name = self.source_name()?;
            let name = self.text(name);
            if self.eat("I") {
                ("@(@)", smallvec![name, self.list_until("E", Self::template_arg)?])
            } else {
                ("@", smallvec![name])
            }
        };
        Some(self.format(format, &parts))
    }

    /// The size of an array or vector, which may be missing.
    fn dimension(&mut self) -> Option<Id> {
        let size = if matches!(self.peek()[0], b'0'..=b'9' | b'_') {
            let digits = self.digits();
            self.text(digits)
        } else {
            self.expression()?
        };
        self.expect("_")?;
        Some(size)
    }

    pub fn cv_qualifiers(&mut self) -> &'static str {
        const QUALIFIERS: [(&str, &str); 7] = [
            ("K", " const"),
            ("VK", " const volatile"),
            ("V", " volatile"),
            ("rVK", " const volatile restrict"),
            ("rV", " volatile restrict"),
            ("rK", " const restrict"),
            ("r", " restrict"),
        ];
        self.look_up(&QUALIFIERS).unwrap_or("")
    }

    pub fn decltype(&mut self) -> Option<Id> {
        self.take(2)?;
        let expression = self.list_until("E", Self::expression)?;
        Some(self.format("decltype (@)", &[expression]))
    }

    fn function_type(&mut self, cv_qualifiers: &'static str) -> Option<Id> {
        let exceptions = if self.eat("DO") {
            let condition = self.list_until("E", Self::expression)?;
            self.format(" noexcept(@)", &[condition])
        } else if self.eat("Dw") {
            let types = self.list_until("E", Self::type_)?;
            self.format(" throw(@)", &[types])
        } else {
            let text = if self.eat("Do") { " noexcept" } else { "" };
            self.text(text)
        };
        // Neither `transaction_safe` nor `extern "C"` is shown.
        self.eat("Dx");
        self.expect("F")?;
        self.eat("Y");
        let (result, parameters) = (Some(self.type_()?), self.parameters()?);
        let ref_qualifier = self.look_up(&[("E", ""), ("RE", " &"), ("OE", " &&")])?;
        let parts = [self.text(cv_qualifiers), self.text(ref_qualifier), exceptions];
        let qualifiers = self.format("@@@", &parts);
        Some(self.add(Node::Function(Function { name: None, result, parameters, qualifiers })))
    }

    /// The list of a function's parameter types.
    pub fn parameters(&mut self) -> Option<Id> {
        let mut types = Ids::new();
        if !self.eat("v") {
            while !matches!(self.peek(), [0 | b'.' | b'E' | b'Q', _] | [b'R' | b'O', b'E']) {
                types.push(self.type_()?);
            }
        }
        Some(self.list(&types))
    }
}
