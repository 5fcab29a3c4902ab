//! Manual pages and completions, as `man` and the shells show them.

use crate::harness::*;

#[test]
#[ignore = "needs man"]
fn each_command_has_a_manual_page_that_keeps_the_lines_of_its_examples() {
    let sandbox = Sandbox::new();
    sandbox.cli(&["man-pages", "man/man1"]).ok();
    let page = |name: &str| {
        sandbox.shell(&format!("LC_ALL=C.UTF-8 MANWIDTH=200 man --warnings -M man {name}")).clean().stdout
    };
    let (overview, help) = (page("tracer-cli"), sandbox.cli(&["--help"]).ok().stdout);
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|&name| name != "help").collect();
    assert_eq!(commands.len() + 1, sandbox.list("man/man1").len());
    for command in commands {
        let name = format!("tracer-cli-{command}");
        assert!(overview.contains(&format!("{name}(1)")), "{name}");
        assert!(page(&name).contains(&format!("tracer-cli {command} ")), "{name}");
    }
    let example = "tracer-cli record --flight 64M --trigger 'handle>50ms' -- ./server";
    assert!(page("tracer-cli-record").lines().any(|line| line.trim() == example));
}

#[test]
fn manual_pages_need_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    sandbox.cli(&["man-pages", "file"]).refuses("cannot make the folder");
}

#[test]
fn bash_completes_commands_options_and_values() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <($CLI completions bash)
            function=$(complete -p tracer-cli | sed 's/.* -F //; s/ .*//')
            COMP_WORDS=(tracer-cli {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            $function tracer-cli "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[*]}}""#
        );
        Sandbox::new().shell(&script).ok().stdout
    };
    assert_eq!(complete("fla"), "flamegraph\n");
    assert_eq!(complete("record --fli"), "--flight\n");
    assert_eq!(complete("man-pages --he"), "--help\n");
    assert_eq!(complete("export --format perf"), "perfetto\n");
}

#[test]
#[ignore = "needs fish"]
fn fish_completes_values() {
    let script = r#"$CLI completions fish | source; complete -C "tracer-cli export --format perf""#;
    let ran = Sandbox::new().shell(&format!("HOME=$PWD fish --no-config -c '{script}'")).ok();
    assert!(ran.stdout.starts_with("perfetto"), "{ran:?}");
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes_values() {
    // zsh only completes at a terminal. The shell there writes the completed line to a file, as its `tracer-cli`.
    let sandbox = Sandbox::new();
    sandbox.write(
        "typing",
        r#"zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell 'autoload compinit; compinit -D -u; source <($CLI completions zsh)'
        zpty -w shell 'tracer-cli() { echo $@ >line; exit }'
        zpty -w shell $'tracer-cli expo\t--form\tperf\t'
        zpty -r shell >/dev/null"#,
    );
    let ran = sandbox.shell("TERM=xterm zsh -f typing");
    assert_eq!(sandbox.read("line").replace('=', " "), "export --format perfetto\n", "{ran:?}");
}
