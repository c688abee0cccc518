//! The header is current, compiles anywhere, and leaves nothing out.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use syn::{ImplItem, Item, Type, Visibility};

use crate::{CRATE, ROOT, declared_functions, header_text, output_of};

fn generate() -> String {
    let mut config = cbindgen::Config::from_file(format!("{CRATE}/cbindgen.toml")).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    let parts = version.split(['.', '-', '+']).take(3).map(|part| part.parse::<u32>().unwrap());
    let number = parts.fold(0, |number, part| number * 1000 + part);
    config.after_includes = Some(format!(
        "\n// This header's version.\n#define SELVEDGE_VERSION \"{version}\"\n\n\
         // The same, as major * 1000000 + minor * 1000 + patch.\n\
         #define SELVEDGE_VERSION_NUMBER {number}"
    ));
    let builder = cbindgen::Builder::new().with_config(config);
    let mut bytes = Vec::new();
    builder.with_src(format!("{CRATE}/src/lib.rs")).generate().unwrap().write(&mut bytes);

    let (mut header, generated) = (String::new(), String::from_utf8(bytes).unwrap());
    for line in generated.lines() {
        // A macro that starts with a sign would not be one term of an expression.
        header += &match line.split_once(" -") {
            Some((name, code)) if name.starts_with("#define") => format!("{name} (-{code})\n"),
            _ if line.starts_with("typedef struct") => format!("{line}\n"),
            _ => line.replace("struct selvedge_", "selvedge_") + "\n",
        };
    }
    // Handles are shared references in Rust, but what they name does change.
    let opaque = generated.lines().filter_map(|line| line.strip_prefix("typedef struct "));
    for name in opaque.filter(|rest| rest.ends_with(';')).filter_map(|rest| rest.split(' ').next())
    {
        header = header.replace(&format!("const {name} *"), &format!("{name} *"));
    }
    header
}

#[test]
fn it_is_what_the_source_generates() {
    let generated = generate();
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(format!("{CRATE}/include/selvedge.h"), &generated).unwrap();
    }
    assert!(header_text() == generated, "run: UPDATE_HEADER=1 cargo test -p selvedge-c header::");
}

#[test]
fn it_compiles_as_c99_and_as_cpp_and_no_struct_has_padding() {
    for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
        output_of(
            Command::new(compiler)
                .args(["-x", language, standard, "-fsyntax-only"])
                .args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wpadded"])
                .arg(format!("{CRATE}/include/selvedge.h")),
        );
    }
}

#[test]
fn every_declaration_has_a_comment() {
    let header = header_text();
    let lines: Vec<_> = header.lines().collect();
    let is_declaration = |line: &str| {
        let is_field =
            line.starts_with("    ") && line.ends_with(';') && !line.contains([')', '/']);
        is_field || ["int ", "const ", "typedef ", "#define "].iter().any(|s| line.starts_with(s))
    };
    let bare = lines.windows(2).filter(|two| is_declaration(two[1]) && !two[0].contains("// "));
    let bare: Vec<_> = bare.map(|two| two[1].split(' ').nth(1).unwrap()).collect();
    assert_eq!(bare, ["SELVEDGE_H"]);
}

/// The documented public methods of `Worker` in a folder's files.
fn worker_methods(folder: &Path) -> Vec<String> {
    let mut methods = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            methods.extend(worker_methods(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let file = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
            methods.extend(file.items.iter().flat_map(worker_items).filter_map(public_name));
        }
    }
    methods
}

fn worker_items(item: &Item) -> &[ImplItem] {
    let Item::Impl(block) = item else { return &[] };
    let Type::Path(owner) = &*block.self_ty else { return &[] };
    if owner.path.segments.last().is_some_and(|last| last.ident == "Worker") {
        &block.items
    } else {
        &[]
    }
}

fn public_name(item: &ImplItem) -> Option<String> {
    let ImplItem::Fn(method) = item else { return None };
    let is_hidden = |attribute: &syn::Attribute| {
        attribute.path().is_ident("doc")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "hidden")
    };
    let is_public = matches!(method.vis, Visibility::Public(_));
    (is_public && !method.attrs.iter().any(is_hidden)).then(|| method.sig.ident.to_string())
}

#[test]
fn every_public_method_of_worker_has_a_c_function() {
    let in_c = |method: &str| {
        let name = match method {
            "finish" => "worker_free",
            "free_tally" => "tally_free",
            "has_tally" => "tally",
            "new_tally" => "tally_new",
            "next_completion" => "next_completions",
            "peer" => "peer_from_bytes",
            "receive_vec" => "receive_alloc",
            "set_deadline" => "set_timeout",
            "waker" => "waker_new",
            same => same,
        };
        format!("selvedge_{name}")
    };
    let (mut methods, functions) =
        (worker_methods(&Path::new(ROOT).join("src")), declared_functions());
    assert!(methods.iter().any(|method| method == "try_send"), "the search is broken: {methods:?}");
    methods.retain(|method| !functions.contains(&in_c(method)));
    assert!(methods.is_empty(), "add these to bindings/c/src: {methods:?}");
}
