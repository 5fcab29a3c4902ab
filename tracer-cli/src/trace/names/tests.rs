use super::*;
use crate::trace::{Function, Place};

fn trace_with(symbols: impl IntoIterator<Item = impl AsRef<str>>) -> Trace {
    let mut trace = Trace::new();
    for (offset, symbol) in (0..).zip(symbols) {
        let place = Place::Module { module: 0, offset };
        trace.functions.push(Function { symbol: Some(symbol.as_ref().into()), place, ..Function::default() });
    }
    trace
}

/// `Box<Aaa...a, number>::put(Box<Aaa...a, number>)`, which has over 2,000 bytes.
fn instance(number: usize) -> String {
    format!("_ZN3BoxI1000A{}Li{number}EE3putES1_", "a".repeat(999))
}

#[test]
fn long_names_are_right_whether_or_not_they_are_kept() {
    let trace = trace_with((0..10_000).map(instance));
    let (names, mut kept_bytes) = (Names::new(&trace, NameStyle::Short), 0);
    for number in 0..10_000 {
        let (name, class) = (names.get(number + 1), format!("Box<A{}, {number}>", "a".repeat(999)));
        assert_eq!(name, format!("Box::put({class})"));
        kept_bytes += if let Cow::Borrowed(name) = name { name.len() as u64 } else { 0 };
    }
    assert!(kept_bytes > 0);
    let full = Names::new(&trace, NameStyle::Full);
    let kept = full.functions().filter(|&id| matches!(full.get(id), Cow::Borrowed(_)));
    let kept_bytes: u64 = kept.map(|id| u64::from(full.fingerprint(id).len)).sum();
    assert!(kept_bytes.abs_diff(MAX_KEPT_BYTES) < 3000, "{kept_bytes}");
}

#[test]
fn functions_of_two_traces_match_just_when_their_names_are_equal() {
    let cases: [[&[&str]; 2]; 5] = [
        [&["_Z1fi", "_Z1fc", "g"], &["g", "_Z1fc", "_Z1fi"]],
        [&["_Z1fi", "_Z1fc"], &["_Z1fc"]],
        // One has a new signature, and has no namesake.
        [&["_Z1fi"], &["_Z1fc"]],
        // One has become static, which changes its symbol and not its name.
        [&["_Z1fi", "_Z1fc"], &["_ZL1fi", "_Z1fc"]],
        [&["_Z1fi", "_Z1fi.cold", "_Z1fc"], &["_Z1fi.cold", "_Z1fc", "_Z1fi"]],
    ];
    for symbols in cases {
        let (mut traces, mut shared) = (symbols.map(trace_with), Default::default());
        traces.iter_mut().for_each(|trace| trace.share_symbols(&mut shared));
        let (together, ids) = Names::matched(&traces.each_ref(), NameStyle::Short);
        let apart = Names::across(&traces.each_ref(), NameStyle::Short);
        for before in apart[0].functions() {
            assert_eq!(together[ids[0][before as usize]], apart[0][before]);
            for after in apart[1].functions() {
                let is_matched = ids[0][before as usize] == ids[1][after as usize];
                assert_eq!(is_matched, apart[0][before] == apart[1][after], "{symbols:?}");
            }
        }
    }
}

#[test]
fn a_table_keeps_what_tells_its_functions_apart() {
    let trace = trace_with([instance(7), instance(8), "tab\tbed".into()]);
    let names = Names::new(&trace, NameStyle::Short);
    let table = TableNames::new(&names);
    assert_eq!([1, 2, 3].map(|id| table.get(id)), ["Box::put […7…]", "Box::put […8…]", r"tab\tbed"]);
    assert_eq!(TableNames::prepared(&names, [1]).get(1), "Box::put […7…]");
    let full = Names::new(&trace, NameStyle::Full);
    assert_eq!(TableNames::new(&full).get(1), full[1]);
}

#[test]
fn names_are_the_same_whether_they_are_made_together_or_one_by_one() {
    let others =
        ["_Z1fi", "_Z1fc", "_Z1fi.cold", "f(int)", "_ZN1AD0Ev", "_ZN1AD2Ev", "g", "g"].map(String::from);
    let trace = trace_with((0..10_000).map(instance).chain(others));
    let (alone, together) = (Names::new(&trace, NameStyle::Short), Names::new(&trace, NameStyle::Short));
    let mut ahead = NamesAhead::new(&together, true);
    for id in alone.functions().chain([1, 5000]) {
        assert_eq!(ahead.get(id), alone.get(id));
        assert_eq!(together.fingerprint(id), alone.fingerprint(id));
    }
}
