//! Turns the linker's names for C++ and Rust items into the source's.

use cpp_demangle::DemangleOptions;

pub(super) fn demangle(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    // Without the prefix, a C name such as `f` would be read as the code for the type `float`.
    let is_mangled = name.starts_with("_Z") || name.starts_with("_R");
    let demangled = is_mangled
        .then(|| rust(&name).or_else(|| cpp(&name)))
        .flatten();
    demangled.unwrap_or_else(|| name.into_owned())
}

fn rust(name: &str) -> Option<String> {
    Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?))
}

fn cpp(name: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    cpp_demangle::Symbol::new(name)
        .ok()?
        .demangle_with_options(&options)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_change() {
        for (name, expected) in [
            ("_ZN5cache4findEPKci", "cache::find"),
            ("_ZN4shop5serve17h0123456789abcdefE", "shop::serve"),
            ("_RNvCs1234_4shop5serve", "shop::serve"),
        ] {
            assert_eq!(demangle(name.as_bytes()), expected);
        }
        for name in [
            "f",
            "g",
            "x",
            "Pi",
            "Ss",
            "RNvC4shop5serve",
            "ZN4shopE",
            "_Zebra",
            "main.bump",
        ] {
            assert_eq!(demangle(name.as_bytes()), name);
        }
    }
}
