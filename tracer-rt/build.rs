//! Hands these sources to c-shim's build script, which compiles them into the library itself.
//!
//! It hands over a copy. Cargo keeps what a build script has printed when a checkout or its target folder is moved,
//! and the only path in it that cargo corrects is `OUT_DIR`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            copy_folder(&from, &to)?;
        } else if from.extension().is_some_and(|extension| extension == "rs") && from.is_file() {
            fs::write(to, fs::read(from)?)?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let copy = PathBuf::from(env::var_os("OUT_DIR").expect("cargo did not set OUT_DIR")).join("src");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    copy_folder(Path::new("src"), &copy)?;
    println!("cargo::metadata=source={}", copy.display());
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
