//! From symbols to the names in the source.

use crate::harness::*;

/// The report's names, in one style.
fn shown(sandbox: &Sandbox, style: &str) -> Vec<String> {
    sandbox.calls(&["--names", style]).into_keys().collect()
}

fn trace_modern_cpp(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build(compiler, "tests/programs/modern.cpp", &["-std=c++20", "-g", HOOKS]);
    sandbox.record(&["./program"]).ok();
    let full = shown(&sandbox, "full");
    assert_eq!(full.iter().find(|name| name.starts_with("_Z")), None);
    let expected = [
        "int constrained<int>(int)",
        "long sum<int, long>(int, long)",
        "Row::Row<int, char const*>(int, char const*)",
        "operator\"\"_eur(unsigned long long)",
    ];
    for name in expected {
        assert!(full.iter().any(|shown| shown == name), "{name} is not among {full:#?}");
    }
    assert!(full.iter().any(|name| name.ends_with("::operator()<int, 3>(int (&) [3]) const")), "{full:#?}");
    assert_eq!(sandbox.stacks(&["--focus", "constrained"])["main;constrained"], 1);
    sandbox
}

#[test]
fn cpp20_is_named_as_written() {
    trace_modern_cpp("gcc");
}

/// LLVM spells lambdas and literals in its own way, and shows constraints. After a constraint or a lambda it also
/// takes a back reference to `T` for another template's, so only the symbols without any of those are compared.
#[test]
#[ignore = "needs clang and llvm-cxxfilt"]
fn cpp20_agrees_with_llvm_cxxfilt() {
    let sandbox = trace_modern_cpp("clang");
    let by_llvm = sandbox.shell("nm -j program | grep '^_Z' | llvm-cxxfilt-19 | tr -d ' '").ok().stdout;
    let symbols = sandbox.column("calls", &["--names", "raw"]);
    let is_comparable =
        |symbol: &&String| symbol.starts_with("_Z") && !symbol[2..].contains(['Q', 'Z', 'L', 'X']);
    let patterns: Vec<_> = symbols.keys().filter(is_comparable).map(|symbol| symbol.as_str()).collect();
    assert!(patterns.len() > 40, "{}", patterns.len());
    sandbox.write("patterns", patterns.join("\n"));
    let listed = sandbox.json(&["inspect", "./program", "--only", "@patterns", "--names", "full"]);
    let ours = names(&listed["functions"]);
    assert_eq!(ours.len(), patterns.len());
    for name in ours {
        // The variants of one constructor have one name, and so each gets its address.
        let name = name.split(" [program+").next().unwrap();
        assert!(by_llvm.lines().any(|line| line == name.replace(' ', "")), "{name}");
    }
}

#[test]
#[ignore = "needs gfortran"]
fn fortran_is_named_as_written_and_its_symbols_still_match() {
    let sandbox = Sandbox::new();
    sandbox.write("in_c.c", "void in_c_(void) {}\n");
    sandbox.build("gfortran", "tests/programs/heat.f90", &["in_c.c", "-g", HOOKS]);
    sandbox.record(&["./program"]).ok();
    assert_eq!(shown(&sandbox, "short"), ["demo", "heat::step", "in_c_", "inner", "main", "solve"]);
    let hidden = ["--hide", "MAIN__", "--hide", "solve_", "--hide", "__heat_MOD_*", "--hide", "inner"];
    assert_eq!(sandbox.stacks(&hidden), counts(&[("main", 1), ("main;in_c_", 1)]));
}

/// The symbols are given by hand, since which of them a compiler makes depends on its version.
#[test]
fn a_suffix_is_no_part_of_a_name() {
    let sandbox = Sandbox::new();
    let builds = [
        ("before", ["parse.llvm.123", "emit.constprop.0.isra.0", "_Z4scani.lto_priv.0", "emit.part.0"]),
        ("after", ["parse.__uniq.7.llvm.456", "emit", "_Z4scani", "emit.part.1.lto_priv.0"]),
    ];
    for (trace, symbols) in builds {
        let define =
            |(id, symbol)| format!("void f{id}(void) __asm__(\"{symbol}\"); void f{id}(void) {{}}\n");
        let functions: String = symbols.iter().enumerate().map(define).collect();
        sandbox.write("main.c", functions + "int main(void) { f0(); f1(); f2(); f3(); }");
        sandbox.shell(&format!("gcc -g {HOOKS} main.c -o {trace}.exe")).ok();
        sandbox.cli(&["record", "-o", trace, "--", &format!("./{trace}.exe")]).ok();
    }
    let mut compared = names(&sandbox.json(&["diff", "before", "after", "--all"])["functions"]);
    compared.sort();
    assert_eq!(compared, ["emit", "emit [clone .part]", "main", "parse", "scan"]);
    for (pattern, name) in [
        ("parse", "parse"),
        ("parse.llvm.123", "parse"),
        ("scan(int)", "scan"),
        ("scan(int) [clone .lto_priv.0]", "scan"),
        ("emit [clone .part]", "emit [clone .part]"),
    ] {
        assert_eq!(sandbox.stacks(&["before", "--focus", pattern]), counts(&[(&format!("main;{name}"), 1)]));
    }
    assert!(sandbox.calls(&["before", "--names", "raw"]).contains_key("parse.llvm.123"));
}
