//! A scratch folder to build, run and read in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const CLI: &str = env!("CARGO_BIN_EXE_tracer-cli");
pub const HOOKS: &str = "-finstrument-functions";
/// Only there so that a hang becomes a failure.
const PATIENCE: Duration = Duration::from_secs(300);

pub static SHIM: LazyLock<String> = LazyLock::new(|| Sandbox::new().cli(&["shim"]).ok().stdout.trim().into());

/// A path from the root of the repository.
pub fn repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path).to_str().unwrap().into()
}

/// Something that `tests/setup` has installed.
pub fn tool(path: &str) -> String {
    let path = repository(&format!("target/test-tools/{path}"));
    assert!(Path::new(&path).exists(), "{path} is missing; run tests/setup");
    path
}

#[derive(Debug)]
pub struct Ran {
    /// As a shell would give it.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Ran {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    /// It succeeded, and had nothing to warn of but waiting, which depends on how busy the machine is.
    #[track_caller]
    pub fn clean(self) -> Ran {
        let is_warning = |line: &str| line.contains("warning") && !line.contains("threads waited");
        assert!(!self.stderr.lines().any(is_warning), "{}", self.stderr);
        self.ok()
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.stderr.contains(text), "expected {text:?} in {self:#?}");
        self
    }

    /// It failed with one line that has `text` in it.
    #[track_caller]
    pub fn refuses(self, text: &str) -> Ran {
        assert!(self.status != 0 && self.stderr.lines().count() == 1, "{self:#?}");
        self.says(text)
    }
}

fn signal(target: i32, signal: i32) {
    // SAFETY: the id is of a process, or a group, that the test has started.
    unsafe { libc::kill(target, signal) };
}

/// Runs a command to its end, and that of all that hold its output.
pub fn run(command: &mut Command) -> Ran {
    let child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (group, (done, finished)) = (child.id() as i32, mpsc::channel::<()>());
    std::thread::spawn(move || {
        if finished.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
            signal(-group, libc::SIGKILL);
        }
    });
    let output = child.wait_with_output().unwrap();
    drop(done);
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran { status: shell_status(output.status), stdout, stderr }
}

fn shell_status(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A process in a group of its own, which is killed when this is dropped.
pub struct Background {
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: tempfile::NamedTempFile,
}

impl Background {
    pub fn start(command: &mut Command) -> Background {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.reopen().unwrap());
        // A shell that has started the tests in the background has left Ctrl-C ignored.
        // SAFETY: `signal` may be called between `fork` and `exec`.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        Background { stdout: BufReader::new(child.stdout.take().unwrap()), child, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.stdout.read_line(&mut line).unwrap() > 0, "it ended early: {}", self.stderr());
        line.trim_end().into()
    }

    /// Sends a line, and returns the one that comes back.
    pub fn ask(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        self.read_line()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }

    pub fn signal(&self, number: i32) {
        signal(self.pid() as i32, number);
    }

    pub fn signal_group(&self, number: i32) {
        signal(-(self.pid() as i32), number);
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its input and waits for it alone. Returns the status, as a shell would.
    pub fn wait(&mut self) -> i32 {
        drop(self.child.stdin.take());
        wait_until("the process ends", || self.has_ended());
        shell_status(self.child.wait().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        let _ = self.child.wait();
    }
}

pub struct Sandbox(tempfile::TempDir);

/// A number for each path or function.
pub type Counts = BTreeMap<String, u64>;

pub fn counts(pairs: &[(&str, u64)]) -> Counts {
    pairs.iter().map(|&(name, count)| (name.into(), count)).collect()
}

impl Sandbox {
    pub fn new() -> Sandbox {
        let folder = tempfile::tempdir().unwrap();
        // Some programs drop root.
        std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o755)).unwrap();
        Sandbox(folder)
    }

    /// A sandbox in which gcc has built `tests/programs/SOURCE`, with hooks, as `./program`.
    pub fn with(source: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.build("gcc", &format!("tests/programs/{source}"), &["-O2", "-g", HOOKS]);
        sandbox
    }

    /// Builds a source of the repository as `./program`, unless the flags name another output.
    pub fn build(&self, compiler: &str, source: &str, flags: &[&str]) {
        let compiler = match compiler {
            gcc if gcc.ends_with("gcc") && source.ends_with(".cpp") => &gcc.replace("gcc", "g++"),
            "clang" if source.ends_with(".cpp") => "clang++-19",
            "clang" => "clang-19",
            other => other,
        };
        let mut command = self.command(compiler);
        command.args([&repository(source), "-I", &repository("c-shim/include"), "-pthread"]).args(flags);
        run(if flags.contains(&"-o") { &mut command } else { command.args(["-o", "program"]) }).ok();
    }

    /// Builds stock Lua, with hooks, as `./lua`.
    pub fn build_lua(&self, compiler: &str, flags: &[&str]) {
        let folder = tool("sources/lua-src/lua-5.4.9");
        let sources = self.list(&folder).into_iter().filter(|name| name.ends_with(".c"));
        let sources: Vec<_> = sources.map(|name| format!("{folder}/{name}")).collect();
        let own = ["-g", HOOKS, "-DLUA_USE_LINUX", "-I", &folder, "-lm", "-o", "lua"];
        let flags: Vec<_> =
            sources.iter().map(String::as_str).chain(flags.iter().copied()).chain(own).collect();
        self.build(compiler, "tests/workloads/lua_driver.c", &flags);
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The names in a folder, sorted.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null());
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").env_remove("RUST_BACKTRACE");
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(CLI);
        command.args(arguments);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        run(&mut self.cli_command(arguments))
    }

    /// Runs a line with `$CLI` and `$SHIM` set. No core files are written.
    pub fn shell(&self, line: &str) -> Ran {
        run(self
            .command("bash")
            .args(["-c", &format!("ulimit -c 0; {line}")])
            .env("CLI", CLI)
            .env("SHIM", &*SHIM))
    }

    pub fn record(&self, command: &[&str]) -> Ran {
        self.cli(&[&["record", "--"], command].concat())
    }

    /// A command that runs with the shim and no collector.
    pub fn preloaded(&self, command: &[&str]) -> Command {
        let mut preloaded = self.command(command[0]);
        preloaded.args(&command[1..]).env("LD_PRELOAD", &*SHIM);
        preloaded
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[arguments, &["--json"]].concat()).ok().stdout).unwrap()
    }

    #[track_caller]
    pub fn folded(&self, arguments: &[&str]) -> Counts {
        parse_folded(&self.cli(&[&["export", "--format", "folded"], arguments].concat()).ok().stdout)
    }

    /// Calls by path.
    #[track_caller]
    pub fn stacks(&self, arguments: &[&str]) -> Counts {
        self.folded(&[&["--weight", "calls"], arguments].concat())
    }

    /// One column of the report, by function.
    #[track_caller]
    pub fn column(&self, key: &str, arguments: &[&str]) -> Counts {
        let report = self.json(&[&["report"], arguments].concat());
        let rows = report["functions"].as_array().unwrap().iter();
        rows.filter_map(|row| Some((row["name"].as_str()?.into(), row[key].as_u64()?))).collect()
    }

    /// The open calls of the first thread that is selected, outermost first.
    #[track_caller]
    pub fn open_calls(&self, arguments: &[&str]) -> Vec<String> {
        let mut frames = names(&self.json(&[&["stack"], arguments].concat())["threads"][0]["frames"]);
        frames.reverse();
        frames
    }

    /// Every reading command works on the trace.
    #[track_caller]
    pub fn read_every_way(&self, trace: &str) {
        for command in ["info", "report", "tree", "replay", "stack", "flamegraph", "export --format folded"] {
            let arguments: Vec<_> = command.split(' ').chain([trace]).collect();
            self.cli(&arguments).ok();
        }
    }

    /// Calls by function.
    #[track_caller]
    pub fn calls(&self, arguments: &[&str]) -> Counts {
        self.column("calls", arguments)
    }
}

pub fn parse_folded(text: &str) -> Counts {
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    let paths: Counts = lines.map(|(path, weight)| (path.into(), weight.parse().unwrap())).collect();
    assert_eq!(paths.len(), text.lines().count(), "a path is listed twice");
    paths
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

/// The `name` of each object in a list.
#[track_caller]
pub fn names(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().into()).collect()
}

/// The whole numbers in a program's output.
#[track_caller]
pub fn numbers<const N: usize>(text: &str) -> [u64; N] {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}
