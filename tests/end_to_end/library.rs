//! What the shim takes from a program and adds to it. Each name is a way to do harm, so each is a decision.

use crate::harness::*;

fn symbols(option: &str) -> String {
    Sandbox::new()
        .shell(&format!("nm -D {option} --format=just-symbols $SHIM | sed 's/@.*//' | LC_ALL=C sort"))
        .ok()
        .stdout
}

#[test]
fn imports_are_pinned() {
    let imports = symbols("--undefined-only");
    assert!(!imports.contains("__tls_get_addr") && !imports.contains("alloc"), "{imports}");
    insta::assert_snapshot!(imports);
}

#[test]
fn exports_are_pinned() {
    insta::assert_snapshot!(symbols("--defined-only"));
}

#[test]
fn it_needs_only_the_c_library_and_no_executable_stack() {
    let headers = Sandbox::new().shell("readelf -dlW $SHIM").ok().stdout;
    let lines = |word: &'static str| headers.lines().filter(move |line| line.contains(word));
    assert!(
        lines("(NEEDED)").all(|line| line.contains("[libc.so.6]") || line.contains("[ld-linux")),
        "{headers}"
    );
    assert!(lines("GNU_STACK").next().unwrap().contains(" RW "));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn it_suits_branch_tracking_and_shadow_stacks() {
    let sandbox = Sandbox::new();
    for library in ["$SHIM", "$($CLI shim --static)"] {
        assert!(
            sandbox.shell(&format!("readelf -n {library}")).ok().stdout.contains("x86 feature: IBT, SHSTK")
        );
    }
    let output = |line: &str| sandbox.shell(line).ok().stdout;
    let hex = |word: &str| u64::from_str_radix(word.trim(), 16).unwrap();
    let listing = output("objdump -d --no-show-raw-insn $SHIM");
    let code: std::collections::BTreeMap<_, _> =
        listing.lines().filter_map(|line| line.split_once(":\t")).map(|(at, text)| (hex(at), text)).collect();
    // An indirect branch can reach what is exported, what a pointer in the data holds, and what `lea` takes.
    let exported = output("nm -D --defined-only $SHIM | cut -d ' ' -f 1");
    let pointed_to = output("readelf -rW $SHIM | awk '/RELATIVE/ { print $NF }'");
    let taken = code.values().filter(|text| text.starts_with("lea")).filter_map(|text| text.split_once("# "));
    let taken = taken.map(|(_, target)| target.split(' ').next().unwrap());
    let targets = exported.lines().chain(pointed_to.lines()).chain(taken).map(hex);
    let targets: Vec<_> = targets.filter(|target| code.contains_key(target)).collect();
    let unmarked: Vec<_> = targets.iter().filter(|target| code[target].trim() != "endbr64").collect();
    assert!(targets.len() > 60 && unmarked.is_empty(), "{unmarked:x?}");
    // A jump table's entries are offsets, which are added to its address just before the jump.
    let instructions: Vec<_> = code.values().collect();
    let is_table =
        |it: &[&&str]| it[0].starts_with("movslq") && it[1].starts_with("add") && it[2].contains("*%");
    assert!(!instructions.windows(3).any(is_table));
}
