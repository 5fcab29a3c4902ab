//! Where `tracer-cli` finds or puts its library.

use super::user::all_calls;
use crate::harness::*;

/// `prefix` is laid out as a release archive is.
fn with_prefix() -> Sandbox {
    let sandbox = Sandbox::with("linked.c");
    sandbox.shell("install -D -t prefix/bin $CLI && install -D -m 644 -t prefix/lib $SHIM").ok();
    sandbox
}

#[test]
fn the_library_beside_the_program_is_used_only_if_it_is_the_same_and_safe() {
    let sandbox = with_prefix();
    let is_used_after = |change: &str| {
        let path = sandbox.shell(&format!("{change} && prefix/bin/tracer-cli shim")).ok().stdout;
        path.ends_with("/prefix/lib/libtracer.so\n")
    };
    assert!(is_used_after("true"));
    assert!(!is_used_after("chmod 666 prefix/lib/*"));
    assert!(!is_used_after("chmod 600 prefix/lib/*"));
    assert!(!is_used_after("chmod 644 prefix/lib/* && chmod 777 prefix/lib"));
    assert!(is_used_after("chmod 755 prefix/lib"));
    assert!(!is_used_after("echo >>prefix/lib/libtracer.so"));
}

#[test]
fn a_program_linked_with_another_copy_of_the_library_has_each_call_once() {
    let sandbox = with_prefix();
    let library = sandbox.path("prefix/lib/libtracer.so");
    sandbox.build("gcc", "tests/programs/linked.c", &["-O2", HOOKS, library.to_str().unwrap()]);
    sandbox.record(&["./program"]).clean();
    assert_eq!(sandbox.stacks(&[]), all_calls());
}

#[test]
#[ignore = "needs root and namespaces, to mount"]
fn noexec_and_read_only_folders_are_passed_over_as_root_with_namespaces() {
    let sandbox = with_prefix();
    let record = |cli: &str, last_resort: &str| {
        sandbox.write(
            "script",
            format!(
                r#"set -e
                rm -rf tracer.data; mkdir -p home alone/bin; cp $CLI alone/bin
                mount --bind $PWD $PWD; cd $PWD
                mount -t tmpfs -o noexec,mode=755 none home
                mount --rbind /tmp /tmp; mount -o remount,bind,noexec /tmp
                mount -t tmpfs -o ro none /var/tmp
                mount -t tmpfs -o {last_resort} none /dev/shm
                env -i HOME=$PWD/home {cli} record -- ./program"#
            ),
        );
        sandbox.shell("unshare -rm sh script")
    };
    for (cli, last_resort) in [("alone/bin/tracer-cli", "exec"), ("prefix/bin/tracer-cli", "noexec")] {
        record(cli, last_resort).clean();
        assert_eq!(sandbox.stacks(&[]), all_calls(), "{cli}");
    }
    record("alone/bin/tracer-cli", "noexec").refuses("set XDG_CACHE_HOME").says("noexec").says("Read-only");
}
