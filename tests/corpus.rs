//! Replays the fuzz targets' seeds, which include every input that has found a fault.

#[path = "../fuzz/src/lib.rs"]
mod targets;

use std::path::{Path, PathBuf};

use targets::{input, live};

fn files_in(folder: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz").join(folder);
    let entries = folder.read_dir().unwrap_or_else(|cause| panic!("{}: {cause}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{} is empty; fuzz/README.md says how to fill it", folder.display());
    files.sort();
    files
}

macro_rules! replay {
    ($($target:ident),*) => {
        mod seeds_keep_the_promises_of {$(
            #[test]
            fn $target() {
                for seed in super::files_in(concat!("seeds/", stringify!($target))) {
                    println!("{}", seed.display());
                    super::targets::$target::run(&std::fs::read(seed).unwrap());
                }
            }
        )*}

        #[test]
        fn every_target_is_replayed() {
            let files = files_in("fuzz_targets");
            let names: Vec<_> = files.iter().map(|file| file.file_stem().unwrap()).collect();
            assert_eq!(names, [$(stringify!($target)),*]);
        }
    };
}

replay!(addresses, frames, handshake, hosts, lanes, rings, settings, verbs, worker);
