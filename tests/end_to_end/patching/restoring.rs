//! `--throttle` and `--hide` take patches out again, under running threads.

use super::*;
use crate::throttling::{EAGER, throttled};

/// The program only ends once its code is that of the file.
#[test]
fn the_original_bytes_come_back() {
    let sandbox = with_shapes("restored.c", &[]);
    let flight = format!("{EAGER} --flight 4M");
    for (options, mode) in [(EAGER, ""), (EAGER, "fork"), (&flight, ""), ("--hide 'shape_*'", "")] {
        let ran = record(&sandbox, &format!("--patch {options} -- ./program {mode}")).ok();
        assert_eq!(ran.says("put back the original code of").stdout, "patched\ndone\n");
        assert_eq!(sandbox.stacks(&[])["spin;landmark"], 4, "{options}");
        assert_eq!(throttled(&sandbox, &[]).contains("shape_switch"), options.contains("--throttle"));
    }
}

#[test]
fn the_program_goes_on_whenever_its_recorder_is_killed() {
    let sandbox = with_shapes("restored.c", &[]);
    for delay_ms in [0, 1, 3, 10, 30, 100] {
        let line = format!("record -o {delay_ms}.data --patch {EAGER} -- ./program endless");
        let mut command = sandbox.cli_command(&line.split(' ').collect::<Vec<_>>());
        let mut recorder = Background::start(command.env("XDG_CACHE_HOME", sandbox.path("cache")));
        assert_eq!(recorder.read_line(), "patched");
        std::thread::sleep(std::time::Duration::from_millis(delay_ms));
        recorder.signal(libc::SIGKILL);
        std::thread::sleep(std::time::Duration::from_millis(50));
        recorder.wait();
        assert_eq!(recorder.read_line(), "done");
    }
}
