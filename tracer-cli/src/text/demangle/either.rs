//! Code that stands for several functions, as when a linker has folded them. Its symbol is theirs, joined by `or`.

use super::Spellings;

pub const OR: &str = " or ";
/// A longer list ends in `others`, which takes the last of these places.
const SHOWN: usize = 4;

fn list<T: AsRef<str>>(names: impl Iterator<Item = T>) -> String {
    let names: Vec<_> = names.take(SHOWN + 1).collect();
    let mut names: Vec<_> = names.iter().map(T::as_ref).collect();
    if names.len() > SHOWN {
        names.splice(SHOWN - 1.., ["others"]);
    }
    names.join(OR)
}

/// The symbols as they are, but no more of them than any other spelling shows.
pub fn abridged(symbols: &str) -> String {
    list(symbols.split(OR))
}

impl Spellings {
    /// `a or b`. As among the functions of a trace, a name gets more detail only if another is the same without.
    pub fn either(each: impl Iterator<Item = Spellings>) -> Spellings {
        let each: Vec<_> = each.take(SHOWN + 1).collect();
        let distinct = |spellings: &[fn(&Spellings) -> &str]| {
            list(each.iter().map(|it| {
                for spell in spellings {
                    if each.iter().filter(|other| spell(other) == spell(it)).count() == 1 {
                        return spell(it);
                    }
                }
                &it.full
            }))
        };
        Spellings {
            short: distinct(&[|it| &it.short, |it| &it.with_parameters]),
            with_parameters: distinct(&[|it| &it.with_parameters]),
            full: distinct(&[]),
        }
    }
}

#[cfg(test)]
#[test]
fn a_long_list_ends_in_others() {
    let short = |symbols: &str| Spellings::either(symbols.split(OR).map(Spellings::of)).short;
    assert_eq!(short("_Z1av or b or c or d"), "a or b or c or d");
    assert_eq!(short("_Z1av or b or c or d or e or f"), "a or b or c or others");
    assert_eq!(abridged("_Z1av or b or c or d or e"), "_Z1av or b or c or others");
}
