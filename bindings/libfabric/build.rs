//! Keeps the provider loaded: libfabric closes it at exit, when its threads may still be running.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
