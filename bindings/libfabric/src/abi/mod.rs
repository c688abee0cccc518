//! The part of libfabric 1.17's binary interface that the provider uses. Later releases only add
//! to it. A test checks every constant and field against the installed headers.

/// Declares constants by their names in C.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $type = $value;)*)*
        #[cfg(test)]
        pub(super) const FACTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

/// Declares structs, each with its name in C. Enums are integers, since releases add values.
macro_rules! structs {
    ($($name:ident = $c:literal { $($field:ident: $type:ty,)* })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            pub struct $name { $(pub $field: $type,)* }
        )*
        #[cfg(test)]
        pub(super) const FACTS: &[(&str, u64)] = &[$($(
            (
                concat!("offsetof(struct ", $c, ", ", stringify!($field), ")"),
                std::mem::offset_of!($name, $field) as u64,
            ),
            (
                concat!("sizeof(((struct ", $c, " *)0)->", stringify!($field), ")"),
                size_of::<$type>() as u64,
            ),
        )*)*];
    };
}

mod constants;
mod structs;

pub use constants::*;
pub use structs::*;

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    #[test]
    fn constants_and_fields_agree_with_the_installed_headers() {
        let headers = ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_tagged"];
        let mut source = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
        for (fact, value) in [super::constants::FACTS, super::structs::FACTS].concat() {
            let fact = fact.replace("r#", "");
            source += &format!("_Static_assert((uint64_t)({fact}) == {value}u, \"{fact}\");\n");
        }
        let mut compiler = Command::new("cc");
        compiler.args(["-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
        let mut compiler = compiler.spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "see above; it needs libfabric-dev");
    }
}
