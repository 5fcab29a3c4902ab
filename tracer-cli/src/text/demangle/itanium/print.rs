//! Writes a parsed symbol as C++.
//!
//! A type can stand on both sides of what it declares, as in `int (*f)[3]`. So each node is printed in two parts,
//! the left and the right.

use std::ops::Range;

use super::{Function, Id, MAX_DEPTH, Node, Nodes, last_part};
use crate::text::MAX_NAME_BYTES;

/// Through back references, a short symbol can have nodes visited without end, even ones that print nothing.
const MAX_STEPS: usize = 8 * MAX_NAME_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// `ns::Box::put`
    Short,
    /// `ns::Box::put(int) const`
    WithParameters,
    /// `void ns::Box<int>::put(int) const`
    Full,
}

/// What template parameters mean at the place being printed.
#[derive(Clone, Copy, Default)]
struct Context<'a> {
    arguments: &'a [Id],
    /// The context that the arguments themselves were written in.
    outer: Option<&'a Context<'a>>,
    /// In a lambda's signature, the parameters past `arguments` are those that it declared with `auto`.
    is_lambda: bool,
    /// The element of its pack that an expansion has reached.
    pack_index: Option<usize>,
}

/// Where a node's text is in the output, and the steps that it took to print.
#[derive(Clone)]
struct Printed {
    text: Range<usize>,
    steps: usize,
}

struct Printer<'a> {
    nodes: &'a Nodes<'a>,
    style: Style,
    out: String,
    /// By node, the templates that have been printed in full and read the same everywhere. Back references to those
    /// make most of a long name, and are copied.
    printed: Vec<Option<Printed>>,
    /// How many template parameters have been met. The text of each depends on where it stands.
    parameters_met: usize,
    /// The length of the pack that the innermost expansion has met.
    pack_len: Option<usize>,
    /// A function that is the scope of a lambda or local class has its parameters in every style.
    is_in_scope: bool,
    depth: usize,
    steps: usize,
}

pub fn print(nodes: &Nodes, root: Id, style: Style) -> Option<String> {
    let mut printer = Printer {
        nodes,
        style,
        out: String::with_capacity(if style == Style::Short { 64 } else { 16 * nodes.all.len() }),
        printed: Vec::new(),
        parameters_met: 0,
        pack_len: None,
        is_in_scope: false,
        depth: 0,
        steps: 0,
    };
    printer.whole(root, Context::default())?;
    Some(printer.out)
}

impl<'a> Printer<'a> {
    fn step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps < MAX_STEPS && self.depth < 2 * MAX_DEPTH && self.out.len() <= MAX_NAME_BYTES)
            .then_some(())
    }

    /// The node itself, or for a template parameter its argument.
    fn resolve<'c>(&mut self, mut id: Id, mut context: Context<'c>) -> Option<(&'a Node<'a>, Context<'c>)> {
        loop {
            self.step()?;
            let &Node::Parameter(index) = &self.nodes[id] else { return Some((&self.nodes[id], context)) };
            self.parameters_met += 1;
            if context.is_lambda && index >= context.arguments.len() {
                return Some((&self.nodes[id], context));
            }
            id = *context.arguments.get(index)?;
            if let (Node::List(pack), Some(pack_index)) = (self.nodes[id], context.pack_index) {
                let pack = self.nodes.items(pack);
                self.pack_len = Some(pack.len());
                // What is printed for an empty pack is taken back.
                id = pack.get(pack_index).copied().unwrap_or(id);
            }
            context = *context.outer?;
        }
    }

    /// The context within the function or conversion of this name.
    fn context_of<'c>(&self, name: Id, outer: &'c Context<'c>) -> Context<'c>
    where
        'a: 'c,
    {
        match last_part(self.nodes, name).1.map(|list| self.nodes[list]) {
            Some(Node::List(arguments)) => {
                Context { arguments: self.nodes.items(arguments), outer: Some(outer), ..Context::default() }
            }
            _ => *outer,
        }
    }

    #[inline(always)]
    fn whole(&mut self, id: Id, context: Context) -> Option<()> {
        // Text is the most common node, and needs no context.
        if let Node::Text(text) = self.nodes[id] {
            self.step()?;
            self.out += text;
            return Some(());
        }
        if self.left(id, context)? {
            self.right(id, context)?;
        }
        Some(())
    }

    /// Returns whether the node has a right part.
    fn left(&mut self, id: Id, context: Context) -> Option<bool> {
        let (node, context) = self.resolve(id, context)?;
        self.depth += 1;
        let mut has_right = false;
        match *node {
            Node::Text(text) => self.out += text,
            Node::MadeUp(index) => self.out += &self.nodes.made_up[index],
            Node::Format(format, parts) => {
                let mut parts = self.nodes.items(parts).iter();
                for text in format.split('@') {
                    self.out += text;
                    if let Some(&part) = parts.next() {
                        self.whole(part, context)?;
                    }
                }
            }
            Node::Operation(inner, _) | Node::Structor(inner, _) => self.whole(inner, context)?,
            Node::List(items) => self.list(self.nodes.items(items), context)?,
            Node::Expansion(pattern) => self.expansion(pattern, context)?,
            Node::Parameter(index) => self.out += &format!("auto:{}", index + 1),
            Node::Module => return None,
            Node::Scoped(scope, name) => {
                let was_in_scope = std::mem::replace(&mut self.is_in_scope, true);
                self.whole(scope, context)?;
                self.is_in_scope = was_in_scope;
                self.out += "::";
                self.whole(name, context)?;
            }
            Node::Template(name, arguments) if self.style == Style::Full => {
                self.copy_or_print_template(id, name, arguments, context)?
            }
            Node::Template(name, arguments) => self.template(id, name, arguments, context)?,
            Node::AbiTagged(name, tag) => {
                self.whole(name, context)?;
                if self.style == Style::Full {
                    self.out.extend(["[abi:", tag, "]"]);
                }
            }
            Node::Conversion(target) => {
                self.out += "operator ";
                self.whole(target, context)?;
            }
            Node::Lambda(name, arguments) => self.whole(
                name,
                Context {
                    arguments: self.nodes.items(arguments),
                    outer: Some(&context),
                    is_lambda: true,
                    pack_index: None,
                },
            )?,
            Node::Function(function @ Function { name: Some(name), .. }) => {
                self.function(name, function, context)?
            }
            Node::Function(Function { result, .. }) => {
                self.result_left(result?, context)?;
                has_right = true;
            }
            Node::Qualified(inner, qualifiers) => {
                has_right = self.left(inner, context)?;
                // The argument for `const T` may be const already.
                if !self.out.ends_with(qualifiers) {
                    self.out += qualifiers;
                }
            }
            Node::Array { element, .. } => {
                self.left(element, context)?;
                has_right = true;
            }
            Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. } => {
                let (target, target_context, sign) = self.pointee(node, context)?;
                has_right = self.left(target, target_context)?;
                let opening = self.opening(target, target_context)?;
                self.out += opening;
                if let Node::MemberPointer { class, .. } = *node {
                    self.out += if opening.is_empty() { " " } else { "" };
                    self.whole(class, context)?;
                }
                self.out += sign;
            }
        }
        self.depth -= 1;
        Some(has_right)
    }

    fn right(&mut self, id: Id, context: Context) -> Option<()> {
        let (node, context) = self.resolve(id, context)?;
        self.depth += 1;
        match *node {
            Node::Function(function @ Function { name: None, .. }) => self.after_name(function, context)?,
            Node::Qualified(inner, _) => self.right(inner, context)?,
            Node::Array { element, size } => {
                self.out += if self.out.ends_with(']') { "[" } else { " [" };
                self.whole(size, context)?;
                self.out += "]";
                self.right(element, context)?;
            }
            Node::Pointer(_) | Node::Reference(..) | Node::MemberPointer { .. } => {
                let (target, context, _) = self.pointee(node, context)?;
                if !self.opening(target, context)?.is_empty() {
                    self.out += ")";
                }
                self.right(target, context)?;
            }
            _ => {}
        }
        self.depth -= 1;
        Some(())
    }

    /// What a pointer or reference leads to, and its sign. References to references collapse, as in C++.
    fn pointee<'c>(
        &mut self,
        node: &Node,
        mut context: Context<'c>,
    ) -> Option<(Id, Context<'c>, &'static str)> {
        match *node {
            Node::Pointer(target) => Some((target, context, "*")),
            Node::MemberPointer { member, .. } => Some((member, context, "::*")),
            Node::Reference(mut target, mut sign) => {
                while let (&Node::Reference(inner, inner_sign), inner_context) =
                    self.unqualified(target, context)?
                {
                    (target, context) = (inner, inner_context);
                    sign = if inner_sign == "&" { "&" } else { sign };
                }
                Some((target, context, sign))
            }
            _ => None,
        }
    }

    fn unqualified<'c>(&mut self, id: Id, context: Context<'c>) -> Option<(&'a Node<'a>, Context<'c>)> {
        let mut resolved = self.resolve(id, context)?;
        while let (&Node::Qualified(inner, _), context) = resolved {
            resolved = self.resolve(inner, context)?;
        }
        Some(resolved)
    }

    /// A pointer to an array or function needs parentheses.
    fn opening(&mut self, target: Id, context: Context) -> Option<&'static str> {
        Some(match self.unqualified(target, context)?.0 {
            Node::Array { .. } => " (",
            Node::Function(_) => "(",
            _ => "",
        })
    }

    fn result_left(&mut self, result: Id, context: Context) -> Option<()> {
        if !self.left(result, context)? {
            self.out += " ";
        }
        Some(())
    }

    fn after_name(&mut self, function: Function, context: Context) -> Option<()> {
        self.out += "(";
        self.whole(function.parameters, context)?;
        self.out += ")";
        self.whole(function.qualifiers, context)?;
        function.result.map_or(Some(()), |result| self.right(result, context))
    }

    fn function(&mut self, name: Id, mut function: Function, context: Context) -> Option<()> {
        let (style, inner) = (self.style, self.context_of(name, &context));
        if style != Style::Full {
            (function.result, self.style) = (None, Style::Short);
        }
        if let Some(result) = function.result {
            self.result_left(result, inner)?;
        }
        self.whole(name, context)?;
        if style == Style::WithParameters {
            self.style = Style::Full;
        }
        if style != Style::Short || self.is_in_scope {
            self.after_name(function, inner)?;
        }
        self.style = style;
        Some(())
    }

    fn copy_or_print_template(&mut self, id: Id, name: Id, arguments: Id, context: Context) -> Option<()> {
        self.printed.resize(self.nodes.all.len(), None);
        // `id` may be a parameter that stands for the template, but the list of arguments is the template's own.
        if let Some(Printed { text, steps }) = self.printed[arguments as usize].clone() {
            self.out.extend_from_within(text);
            self.steps += steps;
            return Some(());
        }
        let (start, steps, parameters_met) = (self.out.len(), self.steps, self.parameters_met);
        self.template(id, name, arguments, context)?;
        if self.parameters_met == parameters_met {
            self.printed[arguments as usize] =
                Some(Printed { text: start..self.out.len(), steps: self.steps - steps });
        }
        Some(())
    }

    fn template(&mut self, id: Id, name: Id, arguments: Id, context: Context) -> Option<()> {
        let is_conversion = matches!(self.nodes[last_part(self.nodes, name).0], Node::Conversion(_));
        self.whole(name, if is_conversion { self.context_of(id, &context) } else { context })?;
        if self.style == Style::Full {
            self.out += if self.out.ends_with('<') { " <" } else { "<" };
            self.whole(arguments, context)?;
            self.out += if self.out.ends_with('>') { " >" } else { ">" };
        }
        Some(())
    }

    fn list(&mut self, items: &[Id], context: Context) -> Option<()> {
        let start = self.out.len();
        for &item in items {
            let before_comma = self.out.len();
            if before_comma > start {
                self.out += ", ";
            }
            let after_comma = self.out.len();
            self.whole(item, context)?;
            // An empty pack leaves no comma behind.
            if self.out.len() == after_comma {
                self.out.truncate(before_comma);
            }
        }
        Some(())
    }

    /// Prints the pattern for the first element, which shows how long its pack is, and then for the others.
    fn expansion(&mut self, pattern: Id, context: Context) -> Option<()> {
        let (start, outer_len) = (self.out.len(), self.pack_len.take());
        self.whole(pattern, Context { pack_index: Some(0), ..context })?;
        match self.pack_len {
            None => self.out += "...",
            Some(0) => {
                self.out.truncate(start);
                for printed in &mut self.printed {
                    printed.take_if(|it| it.text.end > start);
                }
            }
            Some(len) => {
                for index in 1..len {
                    self.out += ", ";
                    self.whole(pattern, Context { pack_index: Some(index), ..context })?;
                }
            }
        }
        self.pack_len = outer_len;
        Some(())
    }
}
