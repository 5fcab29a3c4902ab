//! `tracer-cli stackmap` and `tracer_stackmap.h`, on what LLVM and the linkers really write.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::harness::*;

const WRITABLE: &str = "objcopy --set-section-flags .llvm_stackmaps=alloc,load,contents,data";
const CALLED: &str = "deopt 42, root 7, past the end 0, caller has 1\n";

/// A sandbox with `gc.o`, `points.o` and `trees.o`, and the IR that each was compiled from.
fn with_objects() -> Sandbox {
    let sandbox = Sandbox::new();
    for source in ["tests/programs/jit/gc", "tests/programs/jit/points", "examples/llvm/trees"] {
        let (source, name) = (repository(source), source.rsplit('/').next().unwrap());
        let opt = format!("opt-19 -passes=rewrite-statepoints-for-gc -S '{source}.ll' -o {name}.ll");
        let llc = format!("llc-19 -O2 -relocation-model=pic -filetype=obj {name}.ll -o {name}.o");
        sandbox.shell(&format!("{opt} && {llc} && {WRITABLE} {name}.o")).ok();
    }
    sandbox.write(
        "main.c",
        "void collect(void) {} long gc_outer(long *); int main(int n) { return n > 9 && gc_outer(0); }",
    );
    sandbox
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
#[ignore = "needs LLVM"]
fn the_json_keys_are_pinned() {
    let sandbox = with_objects();
    insta::assert_snapshot!(crate::interface::keys(
        &["gc.o", "points.o"].map(|object| sandbox.json(&["stackmap", object]))
    ));
}

/// Each function without what depends on where it was linked.
fn functions(sandbox: &Sandbox, input: &str) -> Vec<Value> {
    let listing = sandbox.json(&["stackmap", input]);
    list(&listing["functions"])
        .iter()
        .map(|it| json!([it["name"], it["stack_size"], it["records"]]))
        .collect()
}

/// Our listing of an object in the words of `llvm-readobj`, which shows no addresses for one.
fn as_readobj_prints(listing: &Value) -> String {
    let (functions, constants) = (list(&listing["functions"]), list(&listing["maps"][0]["constants"]));
    let records: Vec<_> = functions.iter().flat_map(|function| list(&function["records"])).collect();
    let mut text = format!(
        "LLVM StackMap Version: {}\nNum Functions: {}\n",
        listing["maps"][0]["version"],
        functions.len()
    );
    for function in functions {
        let (size, count) =
            (function["stack_size"].as_u64().unwrap_or(u64::MAX), list(&function["records"]).len());
        writeln!(text, "  Function address: 0, stack size: {size}, callsite record count: {count}").unwrap();
    }
    writeln!(text, "Num Constants: {}", constants.len()).unwrap();
    (1..).zip(constants).for_each(|(number, constant)| writeln!(text, "  #{number}: {constant}").unwrap());
    writeln!(text, "Num Records: {}", records.len()).unwrap();
    for record in records {
        let (locations, live_outs) = (list(&record["locations"]), list(&record["live_outs"]));
        writeln!(text, "  Record ID: {}, instruction offset: {}", record["id"], record["offset"]).unwrap();
        writeln!(text, "    {} locations:", locations.len()).unwrap();
        for (number, it) in (1..).zip(locations) {
            let value = match it["kind"].as_str().unwrap() {
                "register" => format!("Register R#{}", it["dwarf_register"]),
                "direct" => format!("Direct R#{} + {}", it["dwarf_register"], it["offset"]),
                "indirect" => format!("Indirect [R#{} + {}]", it["dwarf_register"], it["offset"]),
                "constant" => format!("Constant {}", it["value"].as_i64().unwrap() as u32),
                _ => format!("ConstantIndex #{} ({})", it["index"], it["value"]),
            };
            writeln!(text, "      #{number}: {value}, size: {}", it["size"]).unwrap();
        }
        let shown: String = live_outs
            .iter()
            .map(|it| format!("R#{} ({}-bytes) ", it["dwarf_register"], it["size"]))
            .collect();
        writeln!(text, "    {} live-outs: [ {shown}]", live_outs.len()).unwrap();
    }
    text
}

#[test]
#[ignore = "needs LLVM"]
fn every_object_reads_as_llvm_readobj_reads_it() {
    let sandbox = with_objects();
    let targets = [
        "-O0",
        "-O2 -function-sections",
        "-mtriple=aarch64-linux-gnu",
        "-mtriple=x86_64-windows-msvc",
        "-mtriple=arm64-apple-macos",
    ];
    for (name, expected) in
        [("gc", "gc_inner gc_outer"), ("points", "sm_kinds sm_dynamic"), ("trees", "build sum grow")]
    {
        for target in targets {
            // An AArch64 patch point is a whole number of instructions.
            let llc = format!("sed 's/i32 15/i32 16/' {name}.ll | llc-19 {target} -filetype=obj -o one.o");
            let theirs = sandbox.shell(&format!("{llc} && llvm-readobj-19 --stackmap one.o")).ok().stdout;
            let listing = sandbox.json(&["stackmap", "one.o"]);
            assert_eq!(
                as_readobj_prints(&listing),
                theirs[theirs.find("LLVM StackMap").unwrap()..],
                "{name} {target}"
            );
            let names = list(&listing["functions"]).iter().map(|function| function["name"].as_str().unwrap());
            assert!(names.eq(expected.split(' ')), "{name} {target}: {listing}");
        }
    }
}

#[test]
#[ignore = "needs LLVM"]
fn the_text_has_every_kind_of_location_and_decodes_statepoints() {
    let sandbox = with_objects();
    insta::assert_snapshot!(sandbox.shell("ar rc both.a points.o gc.o && $CLI stackmap both.a").ok().stdout);
    let listing = sandbox.json(&["stackmap", "gc.o"]);
    let record = &listing["functions"][0]["records"][0];
    let (statepoint, locations) = (&record["statepoint"], &record["locations"]);
    assert_eq!(statepoint["deopt"], json!([{ "kind": "constant", "size": 8, "value": 42 }]));
    assert_eq!(statepoint["pairs"], json!([{ "base": locations[4], "derived": locations[5] }]));
}

#[test]
#[ignore = "needs LLVM"]
fn every_way_of_linking_gives_the_objects_maps_under_their_names_and_addresses() {
    let sandbox = with_objects();
    let expected = [functions(&sandbox, "gc.o"), functions(&sandbox, "points.o")].concat();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=gold", "-fuse-ld=lld -B/usr/lib/llvm-19/bin"] {
        let packed = if linker.contains("gold") { "-pie" } else { "-pie -Wl,-z,pack-relative-relocs" };
        for kind in ["-no-pie", "-pie", packed, "-shared -fPIC", "-shared -fPIC -Wl,-Bsymbolic", "-r"] {
            let symbols = sandbox
                .shell(&format!("gcc -w {linker} {kind} main.c gc.o points.o -o linked && nm linked"))
                .ok();
            assert_eq!(functions(&sandbox, "linked"), expected, "{linker} {kind}");
            for function in list(&sandbox.json(&["stackmap", "linked"])["functions"]) {
                let line = format!(
                    "{:016x} t {}\n",
                    number(&function["address"]),
                    function["name"].as_str().unwrap()
                );
                assert!(symbols.stdout.to_lowercase().contains(&line), "{linker} {kind}: {line}");
            }
        }
    }
    sandbox.shell("gcc -w -shared -fPIC -s gc.o -o stripped").ok();
    let names: Vec<_> =
        functions(&sandbox, "stripped").iter().map(|it| it[0].as_str().unwrap().to_owned()).collect();
    assert!(names[0].starts_with("0x") && names[1] == "gc_outer", "{names:?}");
}

#[test]
#[ignore = "needs LLVM"]
fn a_dropped_section_is_explained_and_the_cure_works() {
    let sandbox = with_objects();
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld -B/usr/lib/llvm-19/bin"] {
        let link = format!("gcc -w {linker} -Wl,--gc-sections main.c gc.o -o linked");
        let error = sandbox.shell(&format!("{link} && $CLI stackmap linked")).refuses("--gc-sections").stderr;
        sandbox.write("keep.ld", error.split('`').nth(1).unwrap());
        sandbox.shell(&format!("{link} -Wl,-T,keep.ld && ./linked")).ok();
        assert_eq!(functions(&sandbox, "linked"), functions(&sandbox, "gc.o"));
    }
}

#[test]
fn bad_input_gets_one_line() {
    let sandbox = Sandbox::new();
    let with_section = |contents: &str| {
        sandbox.write("maps.s", format!(".section .llvm_stackmaps,\"a\"\n{contents}\n"));
        sandbox.shell("gcc -c maps.s && $CLI stackmap maps.o")
    };
    with_section(".long 2, 0, 0, 0").refuses("has version 2, and only version 3");
    with_section(".long 3, 0, 0, 0, 3, 1, 0, 1; .quad 0, 8, 1; .long 7").refuses("at byte 16 is cut short");
    with_section(".long 3, -1, -1, -1").refuses("ends inside its functions");
    with_section("").refuses("rewrite-statepoints-for-gc");
    sandbox.shell("head -c 200 maps.o > cut.o && $CLI stackmap cut.o").refuses("cut short");
    sandbox.cli(&["stackmap", "maps.s"]).refuses("not an object file");
    sandbox.cli(&["stackmap", "missing"]).refuses("No such file");
    sandbox.cli(&["stackmap", "."]).refuses("not a trace");
    sandbox.record(&["true"]).ok();
    sandbox.cli(&["stackmap", "tracer.data"]).refuses("no JIT code has registered stack maps");
}

fn link_lister(sandbox: &Sandbox, flags: &str) -> Ran {
    let source = repository("tests/programs/jit/list_maps.c");
    sandbox.shell(&format!("gcc -O1 -rdynamic -I$($CLI shim --include-dir) '{source}' -o lister {flags}"))
}

fn lister_prints(sandbox: &Sandbox, steps: &str) -> String {
    sandbox.shell(&format!("./lister {steps}")).ok().stdout
}

#[test]
fn the_api_must_be_linked_and_never_finds_nothing_in_silence() {
    let sandbox = Sandbox::new();
    link_lister(&sandbox, "").says("undefined reference to `tracer_stackmap_find'");
    link_lister(&sandbox, "$SHIM").ok();
    let cases = [
        ("list", "status 2: there is no .llvm_stackmaps section. If the code has statepoints, --gc-sections"),
        ("sections", "status 2"),
        ("main", "status 2"),
        ("stack", "status 3"),
        ("version=3 stack", "status 5"),
        ("version=2 list", "status 6"),
    ];
    cases
        .iter()
        .for_each(|(steps, start)| assert!(lister_prints(&sandbox, steps).starts_with(start), "{steps}"));
    assert_eq!(sandbox.list("."), ["lister"]);
    sandbox.record(&["./lister", "version=2"]).ok();
    sandbox.cli(&["stackmap", "tracer.data"]).refuses("has version 2");
}

#[test]
#[ignore = "needs LLVM"]
fn the_api_gives_what_the_command_lists() {
    let sandbox = with_objects();
    link_lister(&sandbox, "-DWITH_CODE gc.o points.o $SHIM").ok();
    let mut expected = String::new();
    for function in list(&sandbox.json(&["stackmap", "lister"])["functions"]) {
        for record in list(&function["records"]) {
            write!(
                expected,
                "{}+{} id {}",
                function["name"].as_str().unwrap(),
                record["offset"],
                record["id"]
            )
            .unwrap();
            for (label, it) in [("", "locations"), ("live ", "live_outs")]
                .iter()
                .flat_map(|(label, key)| list(&record[key]).iter().map(move |it| (label, it)))
            {
                let kind = ["register", "direct", "indirect"]
                    .iter()
                    .position(|kind| it["kind"].as_str().unwrap_or("register") == *kind);
                let [size, register, offset, value] =
                    ["size", "dwarf_register", "offset", "value"].map(|key| it[key].as_i64().unwrap_or(0));
                write!(expected, " {label}{}:{size}:{register}:{}", kind.unwrap_or(3) + 1, offset + value)
                    .unwrap();
            }
            expected.push('\n');
        }
    }
    assert_eq!(lister_prints(&sandbox, "list"), expected);
    assert!(lister_prints(&sandbox, "main").starts_with("status 1"));
    sandbox.shell("strip lister").ok();
    assert_eq!(lister_prints(&sandbox, "unlink=lister call sections"), format!("{CALLED}'' version 3\n"));
}

#[test]
#[ignore = "needs LLVM"]
fn the_api_follows_libraries_as_they_come_and_go() {
    let sandbox = with_objects();
    sandbox
        .shell("gcc -shared gc.o -o gc.so && gcc -shared points.o gc.o -o both.so && cp gc.so gone.so")
        .ok();
    link_lister(&sandbox, "$SHIM").ok();
    let steps = "./gc.so call close ./both.so chdir call sections";
    assert_eq!(lister_prints(&sandbox, steps), format!("{CALLED}{CALLED}'./both.so' version 3\n"));
    assert!(lister_prints(&sandbox, "./gone.so unlink=gone.so call").starts_with("status 4"));

    // The loader fills in the program's function of that name, or its PLT entry, and not the library's own.
    for flags in ["-DWITH_CODE gc.o $SHIM", "-DWITH_CODE -fno-pic -no-pie ./both.so $SHIM"] {
        link_lister(&sandbox, flags).ok();
        assert_eq!(lister_prints(&sandbox, "call ./both.so call"), CALLED.repeat(2), "{flags}");
    }
}

#[test]
#[ignore = "needs LLVM"]
fn a_program_with_its_own_copy_of_the_library_can_be_recorded() {
    let sandbox = with_objects();
    sandbox.shell("cp $SHIM libtracer.so").ok();
    link_lister(&sandbox, &format!("{HOOKS} -DWITH_CODE gc.o -L. -ltracer '-Wl,-rpath,$ORIGIN'")).ok();
    assert_eq!(sandbox.record(&["./lister", "call"]).clean().stdout, CALLED);
    assert_eq!(sandbox.calls(&[])["collect"], 1);
}
