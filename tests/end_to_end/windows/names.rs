//! PDBs, and traces that change systems.

use std::fs;

use super::*;

const NAMES: [&str; 7] =
    ["hidden", "main", "other_twin", "shop::Box::put", "shop::add(double)", "shop::add(int)", "twin"];

fn names(sandbox: &Windows, options: &[&str]) -> Vec<String> {
    sandbox.calls(options).into_keys().collect()
}

#[test]
#[ignore = "needs wine"]
fn names_files_and_lines_come_from_the_pdb_or_from_dwarf() {
    let builds: [fn(&Windows, &str); 2] =
        [|it, source| it.cl(source, &[]), |it, source| it.mingw(source, &[])];
    for (build, raw) in builds.into_iter().zip(["?add@shop@@YAHH@Z", "_ZN4shop3addEi"]) {
        let sandbox = Windows::new();
        build(&sandbox, "tests/windows/programs/names.cpp");
        sandbox.record(&[]).clean();
        assert_eq!(names(&sandbox, &[]), NAMES);
        let listed = sandbox.exe(&["inspect", "--all", "program.exe"]).ok();
        assert!(
            listed.stdout.contains("shop::add(double)") && !listed.stderr.contains("missing"),
            "{listed:?}"
        );
        assert!(names(&sandbox, &["--names=raw"]).contains(&raw.into()));
        assert!(
            names(&sandbox, &["--names=full"])
                .iter()
                .any(|name| name.ends_with("shop::Box<int>::put(int) const"))
        );
        let report = sandbox.json(&["report"]);
        let hidden =
            report["functions"].as_array().unwrap().iter().find(|row| row["name"] == "hidden").unwrap();
        assert!(hidden["file"].as_str().unwrap().ends_with("names.cpp") && hidden["line"] == 10, "{hidden}");
    }
}

#[test]
#[ignore = "needs wine"]
fn a_missing_stale_or_damaged_pdb_is_named_as_the_cause() {
    let sandbox = Windows::with("names.cpp", &[]);
    let right = fs::read(sandbox.path("program.pdb")).unwrap();
    let stale = fs::read(Windows::with("names.cpp", &["/O1"]).path("program.pdb")).unwrap();
    fs::remove_file(sandbox.path("program.pdb")).unwrap();
    sandbox.record(&[]).ok().says("program.pdb was not found").says("--debug-dir");
    sandbox.write("program.pdb", stale);
    sandbox.record(&[]).ok().says("its GUID or age does not match");
    sandbox.write("program.pdb", &right[..5000]);
    sandbox.record(&[]).ok().says("program.pdb cannot be read");
    assert!(names(&sandbox, &[]).iter().all(|name| name.starts_with("program.exe+0x")));

    // The names can still be had afterwards, here from a symbol store.
    sandbox.write("right.pdb", &right);
    let summary =
        run(sandbox.command("llvm-pdbutil-19").args(["dump", "--summary", "right.pdb"])).ok().stdout;
    let guid = summary.split(['{', '}']).nth(1).unwrap().replace('-', "");
    let folder = format!("store/program.pdb/{guid}1");
    fs::create_dir_all(sandbox.path(&folder)).unwrap();
    sandbox.write(&format!("{folder}/program.pdb"), right);
    assert_eq!(names(&sandbox, &["--debug-dir=.", "--debug-dir=store"]), NAMES);
    sandbox.exe(&["report", "--debug-dir=store"]).clean();
}

#[test]
#[ignore = "needs wine"]
fn a_symbol_store_has_the_module_or_just_its_pdb() {
    let sandbox = Windows::with("ends.c", &[]);
    run(sandbox.alone(&["fault"]).env("TRACER_CRASH", "1").env("TRACER_BUFFER", "1M"));
    let found = sandbox.read_minidump();
    let keys = found.lines().find_map(|line| line.strip_prefix("keys ")?.split_once(' ')).unwrap();
    let (module, pdb) = (format!("program.exe/{}", keys.0), format!("program.pdb/{}", keys.1));
    let script = format!(
        "mkdir -p one/{pdb} two/pr/{pdb} pointers/{pdb} pointers/{module} packed/{pdb} packed/{module} builds
         mv program.exe program.pdb builds
         cp builds/program.pdb one/{pdb}; cp builds/program.pdb two/pr/{pdb}/PROGRAM.PDB; touch two/index2.txt
         printf 'PATH:%s\\r\\n' $PWD/builds/program.pdb >pointers/{pdb}/file.ptr
         cp builds/program.exe packed/{module}; echo MSCF >packed/{pdb}/program.pd_"
    );
    sandbox.shell(&script).ok();
    let stack = |variable: &str, options: &[&str]| {
        let mut command = sandbox.command(CLI);
        let ran = run(command.env("_NT_SYMBOL_PATH", variable).args(["stack", "--json"]).args(options)).ok();
        (serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap(), ran)
    };
    for (variable, options) in [
        ("", &["--debug-dir=one"][..]),
        ("two", &[]),
        ("missing;SRV*cache*pointers*https://example.invalid/symbols", &[]),
        ("packed", &["--debug-dir=two"]),
    ] {
        let (stack, ran) = stack(variable, options);
        assert_eq!(frame_names(&stack["threads"][0]), ["die", "outer", "main"], "{ran:?}");
        assert_eq!(frame_names(&stack["crashes"][0])[..4], ["untraced", "die", "outer", "main"]);
        assert_eq!(stack["crashes"][0]["frames"][1]["line"], 22);
    }
    stack("packed", &[]).1.says("program.pd_ is compressed");
}

/// lld makes neither kind. A PDB of objects without debug information has as little, and gets their marks.
#[test]
#[ignore = "needs wine"]
fn a_stripped_or_fastlink_pdb_gives_public_names_and_says_why_no_others() {
    let sandbox = Windows::with("names.cpp", &[]);
    let (library, folder) = (&*IMPORT_LIBRARY, repository("target/windows/lib"));
    // A PDB without any types lists no features.
    sandbox.write("typed.c", "int typed(void) { return 1; }");
    let link = format!(
        "clang-cl-19 /c /Z7 /Zl /GS- typed.c && lld-link-19 typed.obj /debug /nodefaultlib /libpath:{folder} /out:program.exe"
    );
    sandbox
        .shell(&format!("llvm-objcopy-19 -g names.obj && {link} names.obj {library} msvcrt.lib kernel32.lib"))
        .ok();
    let plain = fs::read(sandbox.path("program.pdb")).unwrap();
    let position = |bytes: &[u8]| plain.windows(bytes.len()).position(|window| window == bytes).unwrap();
    // The last feature of the first stream, and the flags in the header of the debug information's.
    let feature = position(&20140508u32.to_le_bytes());
    let flags = position(&[u32::MAX, 19990903].map(u32::to_le_bytes).concat()) + 56;
    for (at, mark, reason) in
        [(feature, &b"MINI"[..], "/DEBUG:FASTLINK"), (flags, &[2], "its PDB is stripped")]
    {
        sandbox.write("program.pdb", [&plain[..at], mark, &plain[at + mark.len()..]].concat());
        sandbox.record(&[]).ok().says(reason);
        let (unnamed, named): (Vec<_>, Vec<_>) =
            names(&sandbox, &[]).into_iter().partition(|it| it.contains("+0x"));
        assert_eq!((unnamed.len(), named), (1, NAMES[1..].iter().map(|it| it.to_string()).collect()));
    }
}

#[test]
#[ignore = "needs wine"]
fn a_rebuilt_or_stripped_program_gives_no_wrong_names() {
    let sandbox = Windows::new();
    sandbox.mingw("tests/windows/programs/names.cpp", &["-s"]);
    sandbox.record(&[]).ok().says("it names no PDB and has no symbols");
    sandbox.mingw("tests/windows/programs/names.cpp", &[]);
    run(&mut sandbox.alone(&[])).ok();
    assert_eq!(names(&sandbox, &["--debug-dir=."]), NAMES);
    sandbox.mingw("tests/windows/programs/names.cpp", &["-O1"]);
    sandbox.exe(&["report"]).ok().says("is another build than the traced one");
}

#[test]
#[ignore = "needs wine"]
fn functions_that_the_linker_has_folded_show_all_their_names() {
    let sandbox = Windows::with("names.cpp", &["/Gy", "--link=/opt:icf"]);
    sandbox.record(&[]).ok().says("/OPT:NOICF");
    assert_eq!(sandbox.calls(&[])["other_twin or twin"], 2);
}

#[test]
#[ignore = "needs wine"]
fn a_trace_from_linux_reads_on_windows() {
    let sandbox = Windows(Sandbox::with("busy.c"));
    run(sandbox.preloaded(&["./program", "2", "100"]).env("TRACER_BUFFER", "1M")).ok();
    let expected = sandbox.stacks(&[]);
    fs::create_dir(sandbox.path("copied")).unwrap();
    fs::rename(sandbox.path("program"), sandbox.path("copied/program")).unwrap();
    sandbox.exe(&["report"]).ok().says("its file was not found");
    assert_eq!(sandbox.stacks_on_windows(&["--debug-dir", "copied"]), expected);
    assert!(expected.contains_key("worker;pair;leaf"));
}
