//! Measures an MSVC symbol before it is demangled.
//!
//! The demangler copies all that a back reference stands for as it parses, so a hundred bytes can take gigabytes.
//! This reads the same grammar, as far as the names of functions need it, and only adds up lengths.

/// Of the symbol with its back references written out.
const MAX_EXPANDED_BYTES: usize = 128 << 10;
/// The demangler copies a template once more for each that it is in.
const MAX_TEMPLATE_NESTING: usize = 64;

pub fn is_modest(symbol: &str) -> bool {
    Reader { rest: symbol.as_bytes(), expanded: 0, nesting: 0, known: Known::default() }.symbol().is_some()
}

/// What the back references of one list of template arguments can stand for.
#[derive(Default)]
struct Known<'a> {
    /// The identifier, whether that is all of the name, and the expanded length.
    names: Vec<(&'a [u8], bool, usize)>,
    /// The demangler numbers equal names once. From here on, it may have taken two for equal.
    doubtful_from: Option<usize>,
    longest_name: usize,
    longest_type: usize,
}

struct Reader<'a> {
    rest: &'a [u8],
    expanded: usize,
    nesting: usize,
    known: Known<'a>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.expanded += len;
        self.rest.split_off(..len)
    }

    fn skip(&mut self, text: &str) -> bool {
        self.rest.starts_with(text.as_bytes()) && self.take(text.len()).is_some()
    }

    fn skip_any(&mut self, letters: &str) -> Option<u8> {
        self.rest.first().filter(|first| letters.as_bytes().contains(first))?;
        Some(self.take(1)?[0])
    }

    fn digit(&mut self) -> Option<usize> {
        self.skip_any("0123456789").map(|digit| usize::from(digit - b'0'))
    }

    fn up_to_at(&mut self) -> Option<&'a [u8]> {
        self.take(self.rest.iter().position(|&byte| byte == b'@')? + 1)
    }

    fn number(&mut self) -> Option<i64> {
        let sign = if self.skip("?") { -1 } else { 1 };
        let hex = |digits: &[u8]| {
            let append = |value: u32, digit: &u8| {
                (b'A'..=b'P').contains(digit).then(|| value << 4 | u32::from(digit - b'A'))
            };
            digits.strip_suffix(b"@")?.iter().try_fold(0, append).map(|value| i64::from(value as i32))
        };
        Some(sign * self.digit().map_or_else(|| hex(self.up_to_at()?), |digit| Some(digit as i64 + 1))?)
    }

    fn copy(&mut self, len: usize) -> Option<()> {
        self.expanded += len;
        (self.expanded <= MAX_EXPANDED_BYTES).then_some(())
    }

    fn symbol(&mut self) -> Option<()> {
        const STORAGE: &str = "ABCDEFGHQRST";
        self.skip_any("?")?;
        if self.skip("?@") {
            return self.up_to_at().map(drop);
        }
        if self.skip("$") {
            return (!self.rest.starts_with(b"TSS")).then(|| self.template())?.map(drop);
        }
        self.qualified_name(false)?;
        if self.rest.is_empty() || self.skip("9") {
            return Some(());
        }
        if self.skip_any("01234").is_some() {
            return self.any_type().map(|()| _ = self.skip_any(STORAGE));
        }
        if self.skip("$B") {
            return self.number().and_then(|_| self.take(2)).map(drop);
        }
        if !b"CDKLSTY".contains(&self.function_class()?) {
            self.qualifiers_of_this();
        }
        self.signature()
    }

    fn function_class(&mut self) -> Option<u8> {
        let class = self.skip_any("ABCDEFGHIJKLMNOPQRSTUVWXYZ")?;
        // A thunk has an adjustment.
        if b"GHOPWX".contains(&class) { self.number().map(|_| class) } else { Some(class) }
    }

    fn qualifiers_of_this(&mut self) {
        ["E", "I", "F", "GH", "ABCDQRST"].into_iter().for_each(|letters| _ = self.skip_any(letters));
    }

    fn signature(&mut self) -> Option<()> {
        self.skip_any("ABCEGI")?;
        if self.skip("?") {
            self.skip_any("ABCD")?;
        }
        self.skip("@").then_some(()).or_else(|| self.any_type())?;
        self.skip("X").then_some(()).or_else(|| self.parameters())?;
        self.skip_any("Z").map(drop)
    }

    fn parameters(&mut self) -> Option<()> {
        while !self.rest.is_empty() && self.skip_any("@Z").is_none() {
            let (start, is_reference) = (self.expanded, self.rest[0].is_ascii_digit());
            self.any_type()?;
            let len = if is_reference { 0 } else { self.expanded - start };
            self.known.longest_type = self.known.longest_type.max(len);
        }
        Some(())
    }

    fn any_type(&mut self) -> Option<()> {
        let mut skip_one = |texts: &[&str]| texts.iter().any(|text| self.skip(text));
        if skip_one(&["$S", "$$V", "$$Z", "$$$V", "$$T"]) {
            Some(())
        } else if skip_one(&["A6", "P6", "$$A6"]) {
            self.signature()
        } else if skip_one(&["$0", "$D"]) {
            self.number().map(drop)
        } else if skip_one(&["$1?", "$H?", "$I?", "$J?"]) {
            self.qualified_name(false)?;
            self.skip("E");
            self.function_class().and_then(|_| self.signature())
        } else if self.skip("P8") {
            self.qualified_name(false)?;
            ["E", "ABCDQRST"].into_iter().for_each(|letters| _ = self.skip_any(letters));
            self.signature()
        } else if self.skip("$$A8@@") {
            self.qualifiers_of_this();
            self.signature()
        } else if self.skip("$$Y") {
            self.qualified_name(false)
        } else if self.skip("W4") {
            self.qualified_name(true)
        } else if self.skip("$$BY") {
            self.array()
        } else if self.skip("$$Q") {
            self.pointee()
        } else {
            self.skip("$$C").then(|| self.skip_any("ABCDQRST"));
            self.plain_type()
        }
    }

    fn plain_type(&mut self) -> Option<()> {
        match self.take(1)?[0] {
            // The demangler negates it.
            b'?' => self.number().filter(|number| number.abs() < 1 << 31).map(drop),
            b'0'..=b'9' => self.copy(self.known.longest_type),
            b'T' | b'U' | b'V' => self.qualified_name(true),
            b'A' | b'B' | b'P' | b'Q' | b'R' | b'S' => self.pointee(),
            b'Y' => self.array(),
            b'_' => self.take(1).map(drop),
            b'C'..=b'K' | b'M'..=b'O' | b'X' => Some(()),
            _ => None,
        }
    }

    fn pointee(&mut self) -> Option<()> {
        ["E", "ABCDEFGHQRST"].into_iter().for_each(|letters| _ = self.skip_any(letters));
        self.any_type()
    }

    fn array(&mut self) -> Option<()> {
        (0..self.number()?).try_for_each(|_| self.number().map(drop))?;
        self.skip("$$C").then(|| self.take(1));
        self.any_type()
    }

    /// The template that a function's name begins with gets no number. That of a type does.
    fn qualified_name(&mut self, is_of_type: bool) -> Option<()> {
        self.first_name(is_of_type)?;
        while !self.skip("@") {
            let start = self.expanded;
            match self.rest {
                [b'?', b'?', ..] => self.take(1).and_then(|_| self.symbol())?,
                [b'?', b'A', b'@', ..] => _ = self.take(3),
                [b'?', b'A', b'0', b'x', ..] => self.up_to_at().map(|_| self.remember(b"", false, start))?,
                [b'?', b'Q', ..] => {
                    self.up_to_at().and_then(|_| self.skip_any("@"))?;
                    self.remember(b"", false, start);
                }
                [b'?', b'A', ..] => return None,
                [b'?', next, ..] if *next != b'$' => _ = self.take(1).and_then(|_| self.number())?,
                _ => _ = self.first_name(true)?,
            }
        }
        Some(())
    }

    /// Returns its identifier, or nothing if it is not spelled out here.
    fn first_name(&mut self, numbers_template: bool) -> Option<&'a [u8]> {
        let start = self.expanded;
        if let Some(index) = self.digit() {
            let is_certain = self.known.doubtful_from.is_none_or(|doubtful| index < doubtful);
            self.copy(if is_certain { self.known.names.get(index)?.2 } else { self.known.longest_name })?;
        } else if self.skip("?$") {
            let identifier = self.template()?;
            numbers_template.then(|| self.remember(identifier, false, start));
        } else if self.skip("?") {
            // An operator. What is left out is data: guards, strings and type information.
            let is_data = [&b"_B"[..], b"_C", b"_R", b"__J"].iter().any(|code| self.rest.starts_with(code));
            let underscores = self.rest.iter().take(2).take_while(|&&byte| byte == b'_').count();
            self.take(underscores + 1).filter(|_| !is_data)?;
        } else {
            return self.up_to_at().inspect(|identifier| self.remember(identifier, true, start));
        }
        Some(b"")
    }

    fn template(&mut self) -> Option<&'a [u8]> {
        let outer = std::mem::take(&mut self.known);
        self.nesting = Some(self.nesting + 1).filter(|&nesting| nesting <= MAX_TEMPLATE_NESTING)?;
        let identifier = self.first_name(true)?;
        self.parameters()?;
        (self.known, self.nesting) = (outer, self.nesting - 1);
        Some(identifier)
    }

    fn remember(&mut self, identifier: &'a [u8], is_plain: bool, start: usize) {
        let (known, len) = (&mut self.known, self.expanded - start);
        if known.names.iter().any(|name| (name.0, name.1) == (identifier, is_plain)) {
            if is_plain {
                return;
            }
            known.doubtful_from.get_or_insert(known.names.len());
        }
        known.names.push((identifier, is_plain, len));
        known.longest_name = known.longest_name.max(len);
    }
}
