//! Each way to install gives a working tracer, with the sources gone and to a user with no rights.

mod archive;
mod checkout;
mod help;
mod minimums;
mod places;
mod user;

use checkout::Checkout;
use user::User;

use crate::harness::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[test]
#[ignore = "needs git"]
fn cargo_installs_from_git() {
    let sandbox = Sandbox::new();
    let checkout = Checkout::new(&sandbox);
    // Cargo clones nothing offline, even from this machine, and installs nothing online without asking the registry
    // what is yanked. So the first command only clones, by asking for a crate that is not there.
    checkout.run(
        r#"trap 'rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${PWD##*/}"-*' EXIT
        install=(cargo install --git "file://$PWD" --locked --debug --root ../prefix)
        CARGO_NET_OFFLINE=false "${install[@]}" no-such-crate || true
        "${install[@]}" tracer-cli"#,
    );
    checkout.remove();
    User::new(&sandbox).draws_with_any_home();
}

#[test]
#[ignore = "needs git"]
fn cargo_installs_the_packaged_crates() {
    let sandbox = Sandbox::new();
    let checkout = Checkout::new(&sandbox);
    let packaged = checkout.run("cargo package --workspace --locked --no-verify");
    let harmless = ["no documentation, homepage or repository", "ignoring test `end_to_end`"];
    for warning in packaged.stderr.lines().filter(|line| line.starts_with("warning")) {
        assert!(harmless.iter().any(|text| warning.contains(text)), "{warning}");
    }
    // The dependencies' profiles only serve to find them compiled. The patches stand in for the registry.
    checkout.run(&format!(
        r#"mkdir ../crates
        for crate in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xmf "$crate" -C ../crates; done
        sed -n '/^\[profile.dev.package/,$p' Cargo.toml >../crates/profiles.toml
        cd ../crates
        rm -rf "$OLDPWD"
        for crate in c-shim tracer-cli tracer-rt; do
            grep -q 'Apache License' $crate-{VERSION}/LICENSE-APACHE
            grep -q 'Permission is hereby granted' $crate-{VERSION}/LICENSE-MIT
            test -s $crate-{VERSION}/README.md
        done
        grep -q inferno tracer-cli-{VERSION}/NOTICE
        cargo install --path tracer-cli-{VERSION} --locked --debug --root ../prefix --config profiles.toml \
            --config "patch.crates-io.c-shim.path='$PWD/c-shim-{VERSION}'" \
            --config "patch.crates-io.tracer-rt.path='$PWD/tracer-rt-{VERSION}'"
        rm -rf ../crates"#
    ));
    checkout.remove();
    User::new(&sandbox).draws_with_any_home();
}
