//! What the flamegraphs and the tables of other commands say of themselves, and how they shorten names.

use crate::harness::*;

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}")).1;
    rest.split_once(end).unwrap().0
}

#[test]
fn a_flamegraphs_subtitle_says_what_is_shown() {
    let sandbox = Sandbox::with("shapes.c");
    sandbox.record(&["./program"]).ok();
    for (options, expected) in [
        ("", "threads summed over"),
        ("--reverse", "reversed: each function is above its callers"),
        ("--focus recurse --hide 'sl*'", "only paths through recurse, 1 pattern hidden"),
        ("--from 1ns", "only from 0."),
    ] {
        let svg = sandbox.shell(&format!("$CLI flamegraph -o - {options}")).ok().stdout;
        let subtitle = between(&svg, "id=\"subtitle\"", "</text>");
        assert!(subtitle.contains(expected), "{options}: {subtitle}");
    }
}

#[test]
fn a_change_that_is_too_small_to_judge_is_not_drawn_as_none() {
    let sandbox = Sandbox::new();
    let source = "int atoi(const char *); void minor(void) {} void major(void) {}
        int main(int count, char **words) { for (int n = atoi(words[1]); n--;) minor(); for (int n = 9000; n--;) major(); }";
    sandbox.write("main.c", source);
    sandbox
        .shell(&format!("gcc {HOOKS} main.c && for n in 100 139; do $CLI record -o $n -- ./a.out $n; done"))
        .ok();
    let svg = sandbox.cli(&["diff", "100", "139", "--weight", "calls", "-o", "-"]).ok().stdout;
    let [minor, major] = ["minor", "major"].map(|name| between(&svg, &format!("<title>{name} ("), "/>"));
    assert!(
        minor.starts_with("100 calls to 139 calls; +39%") && minor.contains("too small a share"),
        "{minor}"
    );
    assert!(minor.contains("rgb(205,205,205)") && major.contains("rgb(250,250,250)"), "{minor} {major}");
    assert!(svg.contains("grey changed too little to judge"));
}

#[test]
fn tables_keep_of_a_long_name_what_tells_it_apart() {
    let sandbox = Sandbox::with("templates.cpp");
    sandbox.record(&["./program"]).ok();
    for command in ["report", "tree"] {
        let table = sandbox.cli(&[command]).ok().stdout;
        for name in ["insert […Order…]", "insert […Customer…]", "count […Order…]", "count […Customer…]"]
        {
            assert!(table.contains(&format!(" shop::storage::Repository::{name}\n")), "{table}");
        }
        for option in ["--json", "--names=full"] {
            assert!(!sandbox.cli(&[command, option]).ok().stdout.contains('…'), "{command} {option}");
        }
    }
}

#[test]
fn tree_says_why_a_function_has_no_callers() {
    let sandbox = Sandbox::with("rebuilds.c");
    sandbox.record(&["./program"]).ok();
    sandbox
        .cli(&["tree", "--callers", "write_bytes", "--depth", "3"])
        .refuses("--depth counts from the outermost caller");
}
