//! Gives the shared library its soname.

use std::path::PathBuf;

/// The number changes only if the ABI breaks.
const SONAME: &str = "libselvedge.so.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME}");

    // The loader looks for the soname, so a program that is linked in the build tree needs this.
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if let Some(build) = out.ancestors().find(|folder| folder.ends_with("build")) {
        _ = std::os::unix::fs::symlink("libselvedge.so", build.with_file_name(SONAME));
    }
}
