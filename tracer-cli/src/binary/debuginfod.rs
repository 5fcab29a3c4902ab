//! Debug files from the servers in `DEBUGINFOD_URLS`. elfutils' client fetches them, so its cache, time limits and
//! other settings are those that gdb uses.

use std::process::{Command, Stdio};

use super::ObjectFile;
use crate::os;
use crate::text::hex;

pub fn is_configured() -> bool {
    std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.is_empty())
}

/// It may take as long as the server does. The error says why there is no file.
pub fn fetch(build_id: &[u8]) -> Result<ObjectFile, String> {
    let mut client = Command::new("debuginfod-find");
    let output = client.args(["debuginfo", &hex(build_id)]).stdin(Stdio::null()).output().map_err(|error| {
        format!("DEBUGINFOD_URLS is set, but elfutils' debuginfod-find cannot be run ({error}) and needs installing")
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "debuginfod has no debug file for it ({})",
            said.lines().last().unwrap_or_default()
        ));
    }
    match ObjectFile::open(&os::path_from_bytes(output.stdout.trim_ascii_end())) {
        Ok(file) if file.build_id() == build_id => Ok(file),
        _ => Err("the debug file from debuginfod is damaged or of another build".into()),
    }
}
