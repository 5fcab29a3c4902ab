//! Tells c-shim's build script where these sources are, since it compiles them into the library itself.

fn main() {
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
