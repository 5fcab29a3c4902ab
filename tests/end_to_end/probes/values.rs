//! What only a patch can read: strings, members and the C library's outputs.

use super::{PLAIN, assert_has, replayed};
use crate::harness::*;

pub fn requests(flags: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/values/requests.c", flags);
    sandbox
}

/// The text of the first call, when these are captured in `function`.
fn captured(sandbox: &Sandbox, function: &str, expressions: &[&str]) -> String {
    let options = expressions.iter().flat_map(|expression| ["--capture", function, expression]);
    sandbox
        .cli(&["record"].into_iter().chain(options).chain(["--", "./program"]).collect::<Vec<_>>())
        .clean();
    replayed(sandbox, &["--focus", function]).remove(0)
}

fn assert_strings(compiler: &str) {
    let sandbox = Sandbox::new();
    for level in ["-O0", "-O2"] {
        sandbox.build(compiler, "tests/programs/values/strings.cpp", &[level, "-g", "-std=c++17"]);
        let line = "$CLI record --probe join --probe 'move(Point*' --capture handle request.path --capture handle 'id = request->id' -- ./program";
        sandbox.shell(line).clean();
        let expected = [
            r#"join(first="short", second="one that is too long to be inside", third="view", count=3) = "shortone that is too long to be insideview3""#,
            r#"move(from={x=1, y=-2}, label="label", by=5) = {x=-1, y=3}"#,
            "move(from={x=3, y=4}, label=<null pointer>, by=6) = {x=7, y=10}",
            r#"handle(request.path="/index.html", id=7)"#,
        ];
        assert_eq!(replayed(&sandbox, &[]), expected, "{level}");
    }
}

#[test]
fn the_standard_librarys_strings_are_text() {
    assert_strings("gcc");
}

#[test]
#[ignore = "needs clang"]
fn the_standard_librarys_strings_are_text_under_clang() {
    assert_strings("clang");
}

#[test]
fn rusts_strings_and_slices_are_read() {
    let sandbox = Sandbox::new();
    for level in [0, 3] {
        let source = repository("tests/programs/values/slices.rs");
        sandbox.shell(&format!("rustc --edition 2024 -g -C opt-level={level} {source} -o program")).ok();
        let probes = "--probe slices::shout --probe slices::find --probe slices::rate --capture slices::handle request.path --capture slices::handle request.id";
        sandbox.shell(&format!("$CLI record {probes} -- ./program")).clean();
        let expected = [
            r#"slices::shout(prefix="a", owned="b", count=2) = "abb""#,
            r#"slices::find(text="größe", numbers=[1, -2, 3], bytes="ab\x00", ratio=0.5) = "röße""#,
            r#"slices::rate(level=High, is_new=true, letter='ß', owned="owned", count=9) = -9"#,
            r#"slices::handle(request.path="/index", request.id=7)"#,
        ];
        assert_eq!(replayed(&sandbox, &[]), expected, "{level}");
    }
}

#[test]
fn the_c_library_reads_like_strace() {
    let sandbox = requests(&["-O2", "-U_FORTIFY_SOURCE"]);
    sandbox.write(
        "probes",
        "open\r\nread # and write\r\n\r\nwrite\r\nmalloc\r\nstat\r\nfopen\r\nrecv\r\nsend\r\nmmap",
    );
    sandbox
        .shell("$CLI record --probe @probes -- ./program files")
        .clean()
        .says("missing: No such file")
        .says("without the cost of the probes");
    let lines = replayed(&sandbox, &[]);
    assert_has(&lines, r#"open(path="made", flags=O_WRONLY|O_CREAT|O_TRUNC, mode=0600) = "#, "");
    assert_has(&lines, "write(fd=", r#", buf="hello\n", count=6) = 6"#);
    assert_has(&lines, r#"open(path="missing", flags=O_RDONLY|O_CLOEXEC) = -1 ENOENT"#, "");
    assert_has(&lines, "read(fd=", r#", buf="hello\n", count=100) = 6"#);
    assert_has(&lines, "read(fd=-1, buf=0x", ", count=1) = -1 EBADF");
    assert_has(&lines, "malloc(size=12345) = 0x", "");
    assert_has(&lines, r#"stat(path="missing", status=0x"#, ") = -1 ENOENT");
    assert_has(&lines, r#"fopen(path="missing", mode="r") = 0x0 ENOENT"#, "");
    assert_has(&lines, "send(fd=", r#", buf="hello", length=5, flags=MSG_NOSIGNAL) = 5"#);
    assert_has(&lines, "recv(fd=", r#", buf="he", length=2, flags=MSG_TRUNC) = 5"#);
    assert_has(&lines, "mmap(", "PROT_READ, flags=MAP_PRIVATE|MAP_ANONYMOUS, fd=-1, offset=1) = -1 EINVAL");
    let missing = sandbox.calls(&["--where", r#"errno == ENOENT && path == "missing""#, "--hide", "malloc"]);
    assert_eq!(missing, counts(&[("fopen", 1), ("open", 2), ("stat", 1)]));
}

#[test]
fn a_spawned_childs_exec_does_not_swallow_its_parents_calls() {
    let sandbox = requests(&["-O2", "-U_FORTIFY_SOURCE"]);
    sandbox.shell("$CLI record --probe system --probe execve --probe recv -- ./program files").clean();
    let lines = replayed(&sandbox, &["--thread", "program"]);
    assert_eq!(lines[0], r#"system(command="sleep 0.05; exit 3") = 768 {"#);
    assert!(
        lines[1].starts_with(r#"execve(path="/bin/sh", argv=0x"#) && lines[1].ends_with(')'),
        "{lines:#?}"
    );
    assert!(lines[2] == "}" && lines[3].starts_with("recv("), "{lines:#?}");
}

#[test]
fn a_probe_on_exit_asks_for_no_id_under_a_seccomp_filter() {
    let sandbox = Sandbox::new();
    let source = "#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(void) {
            struct sock_filter steps[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
            };
            close(-1);
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            _exit(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) ? 1 : 7);
        }";
    sandbox.write("main.c", source);
    sandbox.shell("gcc -O2 main.c -o program").ok();
    assert_eq!(sandbox.shell("$CLI record --probe close --probe _exit -- ./program").status, 7);
    assert_has(&replayed(&sandbox, &[]), "_exit(status=7)", "");
}

#[test]
fn a_call_goes_on_through_its_tail_calls() {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/values/tail_calls.c", PLAIN);
    let record = |probes: &str| sandbox.shell(&format!("$CLI record {probes} -- ./program")).clean();
    record("--probe first --probe other --probe leaf")
        .says("first can end in a tail call that is not followed");
    let nested = |call: &str, leaf: &str| [format!("{call} {{"), leaf.into(), "}".into()];
    let expected = [
        &nested("first(n=1) = 13", "leaf(n=12) = 12")[..],
        &nested("other(n=1) = 102", "leaf(n=101) = 101"),
        // The successor is called by itself, also after a call that it never returned from.
        &["leaf(n=5) = 5".into(), "first(n=-11) (unwound)".into(), "leaf(n=6) = 6".into()],
        &["first(n=0) = ?".into(), "leaf(n=0) = 0".into()],
    ];
    assert_eq!(replayed(&sandbox, &[]), expected.concat());
    record("--probe other --probe last");
    assert_eq!(replayed(&sandbox, &[])[1..3], ["other(n=1) = ?", "last(n=101) = 102"]);

    // Only so many calls can go on at once. The others end at their jumps.
    sandbox.shell("$CLI record --probe descend -- ./program deep").clean();
    let results: Vec<_> =
        replayed(&sandbox, &[]).iter().filter_map(|it| Some(it.split(' ').nth(2)?.to_owned())).collect();
    let expected = (0..=20).rev().map(|n| if n > 4 || n == 0 { n.to_string() } else { "?".into() });
    assert_eq!(results, expected.collect::<Vec<_>>());
}

#[test]
fn other_conventions_show_no_wrong_value() {
    let sandbox = Sandbox::new();
    let source = "__attribute__((ms_abi, noipa)) int foreign(int a, double b, int c) { return a + b + c; }
        __attribute__((noipa)) int old(f, n) float f; int n; { return f + n; }
        __attribute__((noipa)) long double wide(void) { return 1; }
        int main(int one, char **) { return foreign(one, 2.5, 3) + old(1.5f * one, 2) + wide() != 10; }";
    sandbox.write("main.c", source);
    for (level, foreign) in [("-O0", "foreign(a=?, b=?, c=?) = ?"), ("-O2", "foreign(a=?, b=2.5, c=3) = 6")] {
        sandbox.shell(&format!("gcc -w -g {level} main.c -o program")).ok();
        sandbox.shell("$CLI record --probe foreign --probe old --probe wide -- ./program").clean();
        assert_eq!(replayed(&sandbox, &[]), [foreign, "old(f=?, n=2) = 3", "wide() = ?"], "{level}");
    }
}

#[test]
fn a_capture_follows_members_pointers_and_indices() {
    for flags in [PLAIN, &["-O0", "-gdwarf-3"]] {
        let sandbox = requests(flags);
        let expressions = [
            "c->argv[1]->ptr as string",
            "last = c->argv[c->argc - 1]->ptr as string[4]",
            "(*c->argv)->ptr as bytes[c->argc]",
            "c->argv[1]->age",
            "c->name",
            "c->scores",
            "*(c->scores + 1)",
            "c->next->id",
            "*(arg1 + 8) as u8",
            "return->flags",
        ];
        let expected = concat!(
            r#"call(c->argv[1]->ptr="user:7", last="user"..., (*c->argv)->ptr="GE", c->argv[1]->age=-3, c->name="12345678", "#,
            "c->scores=[7, -8, 9], *(c->scores+1)=-8, c->next->id=<null pointer>, *(arg1+8)=17) = (return->flags=17) {"
        );
        assert_eq!(captured(&sandbox, "call", &expressions), expected);
    }
}

#[test]
fn a_capture_works_without_debug_information() {
    let sandbox = requests(&["-O2"]);
    assert_eq!(
        captured(&sandbox, "lookup", &["arg1 as string", "arg2", "return as i32"]),
        r#"lookup(arg1="user:7", arg2=1) = 6"#
    );
    let expressions = ["*(arg1 + 8) as u32", "key = *(*(*(arg1 + 16) + 8) + 8) as string"];
    assert_eq!(captured(&sandbox, "call", &expressions), r#"call(*(arg1+8)=17, key="user:7") {"#);
    let refused = sandbox.cli(&["record", "--capture", "call", "c->id", "--", "./program"]);
    refused.refuses("there is no debug information for it, so use arg1");
}

#[test]
fn a_bad_capture_is_refused_before_the_program_starts() {
    let sandbox = requests(PLAIN);
    for (function, expression, reason) in [
        (
            "call",
            "c->args[1]",
            "`client` has no member `args`; its members are id, flags, argc, argv, name, next, scores",
        ),
        ("call", "client->id", "it has no parameter `client`; its parameters are c, steps"),
        ("call", "c->id->x", "no structure"),
        ("call", "c->scores[3]", "that array has 3 elements"),
        ("call", "c->argv[1]->ptr->len", "has no type; give its offset"),
        ("call", "c->argv[1", "`]` is missing"),
        ("call", "steps as f64", "does not convert"),
        ("on_alarm", "return", "it has no result"),
        ("open", "name", "its parameters are path, flags, mode"),
    ] {
        sandbox
            .cli(&["record", "--capture", function, expression, "--", "./program", "files"])
            .refuses(reason);
    }
    assert_eq!(sandbox.list("."), ["program"]);
}

#[test]
fn a_structure_that_another_file_defines_is_found() {
    let sandbox = Sandbox::new();
    sandbox.write("user.c", "struct handle; int use(struct handle *it) { return it != 0; }");
    sandbox.write("main.c", "struct handle { int a, b; } one = {1, 2}; int use(struct handle *); int main(void) { return !use(&one); }");
    sandbox.shell("gcc -O2 -g user.c main.c -o program").ok();
    assert_eq!(captured(&sandbox, "use", &["it->b", "*it"]), "use(it->b=2, *it={a=1, b=2})");
}

fn pointers() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build("gcc", "tests/programs/values/pointers.c", PLAIN);
    sandbox
}

#[test]
fn bad_pointers_are_shown_as_such() {
    let sandbox = pointers();
    let printed = sandbox.shell("$CLI record --probe take -- ./program bad").clean().stdout;
    let [protected, past_the_file, "1"] = printed.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{printed}")
    };
    let longest = "x".repeat(256);
    let expected = [
        "NULL".into(),
        "<unreadable 0x1234>".into(),
        "<unreadable 0xdeadbeefdeadbeef>".into(),
        format!("<unreadable {protected}>"),
        format!("<unreadable {past_the_file}>"),
        r#""xxx"<unterminated>"#.into(),
        r#""xxxx""#.into(),
        format!(r#""{longest}""#),
        format!(r#""{longest}"..."#),
        r#""last""#.into(),
    ];
    assert_eq!(replayed(&sandbox, &[]), expected.map(|text: String| format!("take(text={text})")));
}

#[test]
fn memory_may_go_while_it_is_read() {
    let sandbox = pointers();
    sandbox.shell("$CLI record --probe take -- ./program race").clean();
    let rows = sandbox.json(&["report", "--by", "text"])["values"].as_array().unwrap().clone();
    let is_true = |text: &str| text == "y".repeat(200) || text == "last" || text.starts_with("<unreadable");
    assert!(rows.iter().all(|row| is_true(row["value"].as_str().unwrap())), "{rows:?}");
    assert_eq!(rows.iter().map(|row| number(&row["calls"])).sum::<u64>(), 50_001);
}

#[test]
fn nothing_is_read_under_a_seccomp_filter_that_might_kill_for_it() {
    let sandbox = pointers();
    for line in [
        "$CLI record --probe take -- ./program forbid",
        "$CLI record --probe take -- ./program forbid ./program",
        "./program forbid $CLI record --probe take -- ./program",
    ] {
        sandbox.shell(line).ok().says("a seccomp filter forbids process_vm_readv");
        assert_has(&replayed(&sandbox, &[]), "take(text=0x", ")");
    }
    sandbox.shell("./program allow $CLI record --probe take -- ./program").clean();
    assert_eq!(replayed(&sandbox, &[]), [r#"take(text="last")"#]);
}

#[test]
fn a_signal_handler_never_gives_a_call_the_values_of_another() {
    let sandbox = requests(PLAIN);
    let [made] = numbers(&sandbox.shell("$CLI record --probe echo -- ./program signals").clean().stdout);
    let replay = sandbox.json(&["replay"]);
    let calls = replay["threads"][0]["calls"].as_array().unwrap();
    let mut known = 0;
    for values in calls.iter().map(|call| &call["values"]) {
        let Some(number) = values["number"].as_i64() else { continue };
        assert_eq!(
            (&values["twice"], &values["digits"]),
            (&(2 * number).into(), &format!("{number:020}").into())
        );
        assert!(values["return"].is_null() || values["return"] == 3 * number + 1, "{values}");
        known += 1;
    }
    // Each signal can take the values of one call.
    assert!(calls.len() as u64 == made && known >= made - 2100, "{known} of {} and {made}", calls.len());
}
