//! Values against what the program itself has printed, over generated signatures.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::harness::*;

const FUNCTIONS: usize = 120;

const PRELUDE: &str = r#"#include <stdbool.h>
#include <stdio.h>
enum color { RED, GREEN = 7, BLUE = -3 };
static const char *color_name(enum color it) { return it == RED ? "RED" : it == GREEN ? "GREEN" : "BLUE"; }
static volatile int sink;
static void first(void) { sink = 1; }
static void second(void) { sink = 2; }
typedef void (*callback)(void);
"#;

/// A C type, its format as JSON, what is printed with that, and some values.
const SCALARS: &[(&str, &str, &str, &[&str])] = &[
    ("signed char", "%d", "@", &["-128", "5"]),
    ("unsigned char", "%d", "@", &["255", "0"]),
    ("short", "%d", "@", &["-32768", "77"]),
    ("unsigned short", "%d", "@", &["65535", "1"]),
    ("int", "%d", "@", &["-1", "2147483647", "12"]),
    ("unsigned", "%u", "@", &["4294967295u", "3"]),
    ("long", "%ld", "@", &["-9000000000000000000", "-4", "5000000000"]),
    ("unsigned long", "%lu", "@", &["18446744073709551615ul", "9"]),
    ("bool", "%s", r#"@ ? "true" : "false""#, &["true", "false"]),
    ("enum color", r#"\"%s\""#, "color_name(@)", &["RED", "GREEN", "BLUE"]),
    ("float", "%.2f", "@", &["1.25f", "-0.75f"]),
    ("double", "%.2f", "@", &["-1000000.25", "2.75", "0.25"]),
    ("void *", r#"\"%p\""#, "@", &["(void *)0x1000", "(void *)&sink"]),
    ("const char *", r#"\"%s\""#, "@", &[r#""text""#, r#""""#, r#""other text""#]),
    ("callback", r#"\"%s\""#, r#"@ == first ? "first" : "second""#, &["first", "second"]),
    // It is never shown, and moves the arguments after it.
    ("long double", "%.0Lf", "@", &["3"]),
];

/// The kinds of a structure's members, each with a number that picks its value. One member stands for itself.
type Shape = Vec<(usize, usize)>;

struct Variable {
    kind: String,
    literal: String,
    format: String,
    printed: String,
}

/// Adds the definition of a structure to `source`.
fn variable(name: &str, tag: &str, shape: &Shape, source: &mut String) -> Variable {
    let scalar = |path: &str, &(kind, pick): &(usize, usize)| {
        let (kind, format, printed, values) = SCALARS[kind];
        Variable {
            kind: kind.into(),
            literal: values[pick % values.len()].into(),
            format: format.into(),
            printed: printed.replace('@', path),
        }
    };
    if let [only] = &shape[..] {
        return scalar(name, only);
    }
    let members: Vec<_> = shape
        .iter()
        .enumerate()
        .map(|(index, it)| (index, scalar(&format!("{name}.m{index}"), it)))
        .collect();
    let join = |each: &dyn Fn(usize, &Variable) -> String, separator| {
        members.iter().map(|(index, it)| each(*index, it)).collect::<Vec<_>>().join(separator)
    };
    *source += &format!("struct {tag} {{ {} }};\n", join(&|index, it| format!("{} m{index};", it.kind), " "));
    Variable {
        kind: format!("struct {tag}"),
        literal: format!("(struct {tag}){{{}}}", join(&|_, it| it.literal.clone(), ", ")),
        format: format!("{{{}}}", join(&|index, it| format!(r#"\"m{index}\": {}"#, it.format), ", ")),
        printed: join(&|_, it| it.printed.clone(), ", "),
    }
}

/// Each function prints its arguments as a line of JSON, and its caller then prints its result. Every third is static and
/// gets constants, so that the compiler may clone it or change how it is called.
fn program() -> String {
    let member = || (0..SCALARS.len(), 0..6usize);
    let shape =
        || prop_oneof![3 => prop::collection::vec(member(), 1), 1 => prop::collection::vec(member(), 2..5)];
    let all = prop::collection::vec((prop::collection::vec(shape(), 1..13), shape()), FUNCTIONS);
    let functions = all.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let (mut source, mut calls) = (PRELUDE.to_owned(), String::new());
    for (number, (parameters, result)) in functions.iter().enumerate() {
        let parameters: Vec<_> = (parameters.iter().enumerate())
            .map(|(index, shape)| {
                (index, variable(&format!("a{index}"), &format!("s{number}_{index}"), shape, &mut source))
            })
            .collect();
        let result = variable("result", &format!("r{number}"), result, &mut source);
        let join = |each: &dyn Fn(usize, &Variable) -> String| {
            parameters.iter().map(|(index, it)| each(*index, it)).collect::<Vec<_>>().join(", ")
        };
        source += &format!(
            "{} __attribute__((noinline)) {} generated{number}({}) {{\n  printf(\"{{{}}}\\n\", {});\n  return {};\n}}\n",
            if number % 3 == 0 { "static" } else { "" },
            result.kind,
            join(&|index, it| format!("{} a{index}", it.kind)),
            join(&|index, it| format!(r#"\"a{index}\": {}"#, it.format)),
            join(&|_, it| it.printed.clone()),
            result.literal,
        );
        // Every other argument is hidden from the optimizer.
        let hidden =
            parameters.iter().map(|(index, it)| format!("{} volatile v{index} = {};", it.kind, it.literal));
        calls += &format!(
            "  {{ {} {} result = generated{number}({}); printf(\"{}\\n\", {}); }}\n",
            hidden.collect::<String>(),
            result.kind,
            join(&|index, it| if index % 2 == 0 { format!("v{index}") } else { it.literal.clone() }),
            result.format,
            result.printed,
        );
    }
    format!("{source}int main(void) {{\n{calls}}}\n")
}

/// Counts the scalars that are shown, and all that there are.
fn compare(shown: &Value, printed: &Value, counts: &mut (usize, usize), place: &str) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    match printed {
        Value::Object(members) => members
            .iter()
            .for_each(|(name, member)| compare(&shown[name], member, counts, &format!("{place}.{name}"))),
        _ if shown.is_null() || shown == "?" => counts.1 += 1,
        _ => {
            assert_eq!(text(shown), text(printed), "{place}");
            *counts = (counts.0 + 1, counts.1 + 1);
        }
    }
}

/// At least `percent` of the values must be known, and none may be wrong.
fn check(compiler: &str, flags: &str, percent: usize) {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", program());
    sandbox.shell(&format!("{compiler} -g -w {flags} main.c -o program")).ok();
    let printed = sandbox.cli(&["record", "--probe", "generated*", "--", "./program"]).clean().stdout;
    let printed: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let replay = sandbox.json(&["replay", "--focus", "generated*", "--depth", "1"]);
    let calls = replay["threads"][0]["calls"].as_array().unwrap();
    let calls: Vec<_> = calls.iter().filter(|call| call["name"] != "main").collect();
    assert_eq!((calls.len(), printed.len()), (FUNCTIONS, 2 * FUNCTIONS));
    let mut counts = (0, 0);
    for (call, [arguments, result]) in calls.iter().zip(printed.as_chunks().0) {
        compare(&call["values"], arguments, &mut counts, &call.to_string());
        compare(&call["values"]["return"], result, &mut counts, &call.to_string());
    }
    assert!(counts.0 * 100 >= counts.1 * percent, "{compiler} {flags}: {counts:?}");
}

#[test]
fn values_are_those_that_the_program_printed_under_gcc() {
    for (flags, percent) in
        [("-O0", 90), ("-O2", 70), ("-O3 -gdwarf-4", 70), ("-O2 -finstrument-functions", 90)]
    {
        check("gcc", flags, percent);
    }
}

#[test]
#[ignore = "needs clang"]
fn values_are_those_that_the_program_printed_under_clang() {
    for (flags, percent) in [("-O0", 90), ("-O2", 60), ("-O3", 60), ("-O2 -finstrument-functions", 70)] {
        check("clang-19", flags, percent);
    }
}
