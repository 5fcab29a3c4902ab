//! The productions for functions and their names.

use super::parser::Parser;
use super::{Function, Id, Ids, Node, last_part};

/// What a nested name says about `this`.
#[derive(Default)]
pub struct Receiver {
    cv_qualifiers: &'static str,
    ref_qualifier: &'static str,
    /// The first parameter is declared with `this`.
    is_explicit: bool,
}

impl Parser<'_> {
    /// A function with its signature, a variable, or something that the compiler made for one.
    pub fn encoding(&mut self) -> Option<Id> {
        self.recurse(|parser| match parser.peek()[0] {
            b'T' | b'G' => parser.special_name(),
            _ => parser.function_or_variable(),
        })
    }

    fn function_or_variable(&mut self) -> Option<Id> {
        let (name, receiver) = self.name()?;
        if matches!(self.peek()[0], 0 | b'.' | b'E') {
            return Some(name);
        }
        if self.eat("Ua9enable_ifI") {
            self.list_until("E", Self::template_arg)?;
        }
        let (last, template_arguments) = last_part(&self.nodes, name);
        let has_result = template_arguments.is_some()
            && !matches!(self.nodes[last], Node::Structor(..) | Node::Conversion(_));
        let result = if has_result { Some(self.type_()?) } else { None };
        let mut parameters = self.parameters()?;
        if receiver.is_explicit {
            parameters = self.format("this @", &[parameters]);
        }
        self.skip_requires_clause()?;
        let qualifiers = match receiver.ref_qualifier {
            "" => self.text(receiver.cv_qualifiers),
            reference => self.made_up([receiver.cv_qualifiers, reference].concat()),
        };
        Some(self.add(Node::Function(Function { name: Some(name), result, parameters, qualifiers })))
    }

    fn special_name(&mut self) -> Option<Id> {
        const OF_TYPES: [(&str, &str); 4] = [
            ("TV", "vtable for @"),
            ("TT", "VTT for @"),
            ("TI", "typeinfo for @"),
            ("TS", "typeinfo name for @"),
        ];
        const OF_ENCODINGS: [(&str, &str); 5] = [
            ("TH", "TLS init function for @"),
            ("TW", "TLS wrapper function for @"),
            ("GV", "guard variable for @"),
            ("GTt", "transaction clone for @"),
            ("GTn", "non-transaction clone for @"),
        ];
        let (format, subject) = if let Some(format) = self.look_up(&OF_TYPES) {
            (format, self.type_()?)
        } else if let Some(format) = self.look_up(&OF_ENCODINGS) {
            (format, self.encoding()?)
        } else if self.eat("TA") {
            ("template parameter object for @", self.template_arg()?)
        } else if self.eat("GI") {
            let module = self.module_name()?;
            ("initializer for module @", self.made_up(module))
        } else if self.eat("Tc") {
            self.call_offset()?;
            self.call_offset()?;
            ("covariant return thunk to @", self.encoding()?)
        } else {
            self.expect("T")?;
            (self.call_offset()?, self.encoding()?)
        };
        Some(self.format(format, &[subject]))
    }

    /// Skips a thunk's adjustments of `this`, and returns the format for its kind.
    fn call_offset(&mut self) -> Option<&'static str> {
        let (offsets, format) =
            self.look_up(&[("h", (1, "non-virtual thunk to @")), ("v", (2, "virtual thunk to @"))])?;
        for _ in 0..offsets {
            self.eat("n");
            self.index(36)?;
        }
        Some(format)
    }

    pub fn name(&mut self) -> Option<(Id, Receiver)> {
        if self.eat("N") {
            return self.recurse(Self::nested_name);
        }
        if self.eat("Z") {
            return self.recurse(Self::local_name);
        }
        let scope = if self.eat("St") { Some(self.text("std")) } else { None };
        let name = match self.module_or_substitution()? {
            Some(substitute) => substitute,
            None => {
                let name = self.unqualified_name(scope)?;
                if self.peek()[0] == b'I' { self.substitutable(name) } else { name }
            }
        };
        Some((self.with_template_args(name)?, Receiver::default()))
    }

    fn nested_name(&mut self) -> Option<(Id, Receiver)> {
        let is_explicit = self.eat("H");
        let cv_qualifiers = self.cv_qualifiers();
        let ref_qualifier = self.look_up(&[("R", " &"), ("O", " &&")]).unwrap_or("");
        let mut prefix = if self.eat("St") { Some(self.text("std")) } else { None };
        loop {
            if let Some(substitute) = self.module_or_substitution()? {
                prefix = Some(substitute);
                continue;
            }
            let name = match self.peek() {
                // It follows the name of a variable whose initializer has the lambda that comes next.
                [b'M', _] => {
                    self.take(1);
                    continue;
                }
                // The whole name was one back reference.
                [b'E', _] => prefix?,
                [b'T', _] => self.template_param()?,
                [b'I', _] => self.with_template_args(prefix?)?,
                [b'D', b't' | b'T'] => self.decltype()?,
                _ => self.unqualified_name(prefix)?,
            };
            if self.eat("E") {
                return Some((name, Receiver { cv_qualifiers, ref_qualifier, is_explicit }));
            }
            prefix = Some(self.substitutable(name));
        }
    }

    fn local_name(&mut self) -> Option<(Id, Receiver)> {
        let mut scope = self.encoding()?;
        self.expect("E")?;
        if self.eat("d") {
            let number = self.index(10)? + 1;
            let argument = self.made_up(format!("{{default arg#{number}}}"));
            scope = self.add(Node::Scoped(scope, argument));
        }
        let (entity, receiver) =
            if self.eat("s") { (self.text("string literal"), Receiver::default()) } else { self.name()? };
        self.skip_discriminator();
        Some((self.add(Node::Scoped(scope, entity)), receiver))
    }

    /// It numbers the entities of one name within a function.
    fn skip_discriminator(&mut self) {
        if matches!(self.peek(), [b'_', b'0'..=b'9']) {
            self.take(2);
        } else if self.eat("__") {
            self.digits();
            self.eat("_");
        }
    }

    /// Returns what a back reference stands for, if one comes next and it is not to a module. The module that a
    /// name is attached to is skipped, since the source does not spell it either.
    fn module_or_substitution(&mut self) -> Option<Option<Id>> {
        if self.peek()[0] == b'S' {
            let substitute = self.substitution()?;
            if !matches!(self.nodes[substitute], Node::Module) {
                return Some(Some(substitute));
            }
        }
        if self.peek()[0] == b'W' {
            self.module_name()?;
        }
        Some(None)
    }

    fn module_name(&mut self) -> Option<String> {
        let mut name = String::new();
        while let Some(separator) = self.look_up(&[("WP", ":"), ("W", ".")]) {
            if !name.is_empty() {
                name += separator;
            }
            name += self.source_name()?;
            let module = self.add(Node::Module);
            self.substitutable(module);
        }
        Some(name)
    }

    /// Returns it within `scope`.
    pub fn unqualified_name(&mut self, scope: Option<Id>) -> Option<Id> {
        // These mark a constrained friend, and internal linkage.
        self.eat("F");
        self.eat("L");
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => {
                let name = self.source_name()?;
                self.text(if name.starts_with("_GLOBAL__N") { "(anonymous namespace)" } else { name })
            }
            [b'C', _] | [b'D', b'0'..=b'9'] => self.ctor_dtor_name(scope?)?,
            _ if self.eat("Ul") => self.recurse(Self::closure_type_name)?,
            _ if self.eat("Ut") => {
                let number = self.index(10)? + 1;
                self.made_up(format!("{{unnamed type#{number}}}"))
            }
            _ => self.operator_name()?,
        };
        while self.eat("B") {
            let tag = self.source_name()?;
            name = self.add(Node::AbiTagged(name, tag));
        }
        Some(match scope {
            Some(scope) => self.add(Node::Scoped(scope, name)),
            None => name,
        })
    }

    fn ctor_dtor_name(&mut self, class: Id) -> Option<Id> {
        let kind = self.look_up(&[("CI", "inherited"), ("C", "constructor"), ("D", "destructor")])?;
        let variant = match self.take(1)? {
            "0" => Some("deleting"),
            "1" => Some("complete"),
            "2" => Some("base"),
            "3" => Some("allocating"),
            // With -Os, GCC has the others call one function that does the work of both.
            "4" => Some("unified"),
            _ => None,
        };
        let (mut name, _) = last_part(&self.nodes, class);
        match kind {
            "inherited" => _ = self.type_()?,
            "destructor" => name = self.format("~@", &[name]),
            _ => {}
        }
        Some(self.add(Node::Structor(name, variant)))
    }

    fn closure_type_name(&mut self) -> Option<Id> {
        let (mut declarations, mut names, mut counts) =
            (Ids::new(), Vec::new(), rustc_hash::FxHashMap::default());
        while self.is_at_template_param_decl() {
            let (kind, stem) = self.template_param_decl()?;
            // The symbol does not have their names. LLVM calls them $T, $T0, $T1 and so on.
            let count: &mut usize = counts.entry(stem).or_default();
            let name =
                if *count == 0 { self.text(stem) } else { self.made_up(format!("{stem}{}", *count - 1)) };
            *count += 1;
            names.push(name);
            declarations.push(self.format("@ @", &[kind, name]));
        }
        self.skip_requires_clause()?;
        let parameters = self.parameters()?;
        self.skip_requires_clause()?;
        self.expect("E")?;
        let number = self.index(10)? + 1;
        let number = self.made_up(number.to_string());
        let mut head = self.text("lambda");
        if !declarations.is_empty() {
            let list = self.list(&declarations);
            head = self.add(Node::Template(head, list));
        }
        let name = self.format("{@(@)#@}", &[head, parameters, number]);
        let names = self.items(&names);
        Some(self.add(Node::Lambda(name, names)))
    }
}
