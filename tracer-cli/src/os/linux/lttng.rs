//! What `record --lttng` needs of the machine: LTTng-UST's libraries, and a session daemon.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// The helpers keep a program from closing LTTng's descriptors, and give a fork child its own ids.
const LIBRARIES: [&str; 3] = ["liblttng-ust-fd.so", "liblttng-ust-fork.so", PROVIDER];
const PROVIDER: &str = "liblttng-ust-cyg-profile.so";
/// That of LTTng-UST 2.13 and later, and the one before.
const VERSIONS: [u32; 2] = [1, 0];

/// The variables that put LTTng behind the shim. `say` is told if there is no daemon for it to talk to.
pub fn lttng_variables(shim: &Path, say: &dyn Fn(&str)) -> Result<Vec<(&'static str, Option<OsString>)>> {
    let sets = VERSIONS.map(|version| LIBRARIES.map(|name| format!("{name}.{version}")));
    let libraries = sets.iter().find(|names| can_preload(&names[..])).context(
        "--lttng needs liblttng-ust-cyg-profile.so.1, and the loader does not find it; install LTTng-UST \
         (liblttng-ust1 on Debian and Ubuntu, lttng-ust elsewhere), or add its folder to LD_LIBRARY_PATH",
    )?;
    if !daemon_folders().iter().any(|folder| has_daemon(folder)) {
        say(
            "no LTTng session daemon is running, so LTTng gets no calls until one is; `lttng create` starts it \
             (package lttng-tools), and `tracer-cli record --help` shows a whole session",
        );
    }
    // A provider of the user's would come before the shim, and get the calls instead of it.
    let is_provider = |name: &[u8]| memchr::memmem::find(name, b"liblttng-ust-cyg-profile").is_some();
    let theirs = env::var_os("LD_PRELOAD").unwrap_or_default();
    let theirs =
        theirs.as_bytes().split(|byte| b": ".contains(byte)).filter(|it| !it.is_empty() && !is_provider(it));
    let all: Vec<_> =
        theirs.chain([shim.as_os_str().as_bytes()]).chain(libraries.iter().map(String::as_bytes)).collect();
    Ok(vec![("LD_PRELOAD", Some(OsString::from_vec(all.join(&b':'))))])
}

/// Asks the loader as `ldd` does, so that LTTng does not start.
fn can_preload(names: &[String]) -> bool {
    let mut probe = Command::new("/bin/sh");
    probe.args(["-c", ":"]).env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", names.join(":"));
    let listing =
        probe.output().map(|it| String::from_utf8_lossy(&it.stdout).into_owned()).unwrap_or_default();
    if !listing.is_empty() {
        return !listing.contains("not found") && names.iter().all(|name| listing.contains(name));
    }
    // musl's loader lists nothing.
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders: Vec<_> =
        env::split_paths(&chosen).chain(["/lib", "/usr/local/lib", "/usr/lib"].map(PathBuf::from)).collect();
    names.iter().all(|name| folders.iter().any(|folder| folder.join(name).is_file()))
}

/// Where LTTng-UST looks for the system's daemon and the user's.
fn daemon_folders() -> Vec<PathBuf> {
    let home =
        env::var_os("LTTNG_HOME").or_else(|| env::var_os("HOME")).map(|home| Path::new(&home).join(".lttng"));
    let chosen = env::var_os("LTTNG_UST_APP_PATH").unwrap_or_default();
    let chosen = env::split_paths(&chosen).filter(|folder| !folder.as_os_str().is_empty());
    chosen.chain([PathBuf::from("/var/run/lttng")]).chain(home).collect()
}

/// A daemon that was killed leaves its socket, but not its lock.
fn has_daemon(folder: &Path) -> bool {
    let Ok(mut entries) = fs::read_dir(folder) else {
        // The system's folder may allow no listing.
        return folder.is_dir();
    };
    let is_socket = |entry: fs::DirEntry| entry.file_name().as_bytes().starts_with(b"lttng-ust-sock-");
    let is_held = |lock: File| {
        super::is_locked(&lock, None) || matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))
    };
    entries.any(|entry| entry.is_ok_and(is_socket))
        && File::open(folder.join("lttng-sessiond.lck")).map_or(true, is_held)
}
