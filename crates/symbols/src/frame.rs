//! Names for code and for variables.

/// A line of a function. What the program's symbols do not tell is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The instruction's virtual address. In a caller, that of the call's last byte.
    pub address: u64,
    /// Demangled.
    pub function: Option<String>,
    /// The path of the program or library, as its process saw it, or `[kernel]`, `[vdso]` or `[jit]`.
    pub module: Option<String>,
    /// The source file's path, as the compiler saw it.
    pub file: Option<String>,
    /// From 1.
    pub line: Option<u32>,
}

/// A byte of a global variable.
#[derive(Debug, serde::Serialize)]
pub struct Variable {
    /// Demangled.
    pub name: String,
    /// From the variable's start.
    pub offset: usize,
}

const TOOLCHAIN_FOLDERS: [&str; 5] = [
    "/rustc/",
    "/rustlib/src/",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
];

const TOOLCHAIN_PREFIXES: [&str; 12] = [
    "core::",
    "std::",
    "alloc::",
    "<core::",
    "<std::",
    "<alloc::",
    "__aarch64_",
    "pthread_",
    "__pthread_",
    "___pthread_",
    "__lll_",
    // V8's, such as Atomics.add.
    "Builtins_",
];

/// The first element of each import path in Go's standard library that has code which runs in a service.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database encoding errors expvar \
    fmt hash html image index internal io iter log maps math mime net os path reflect regexp runtime slices sort \
    strconv strings sync syscall text time unicode unique vendor weak";

impl Frame {
    /// Whether the code came into the user's program from a standard library or the compiler's runtime.
    pub fn is_toolchain(&self) -> bool {
        let file = self.file.as_deref().unwrap_or_default();
        let function = self.function.as_deref().unwrap_or_default();
        if file.ends_with(".go") || file.ends_with(".s") {
            // A build with `-trimpath` does not say where Go is installed, so go by the package.
            let package = function.split(['/', '.']).next();
            return GO_PACKAGES.split(' ').any(|name| Some(name) == package);
        }
        TOOLCHAIN_FOLDERS.iter().any(|folder| file.contains(folder))
            || TOOLCHAIN_PREFIXES
                .iter()
                .any(|prefix| function.starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_code_belongs_to_the_toolchain_by_its_package() {
        for (function, file, expected) in [
            ("sync/atomic.(*Int64).Add", "sync/atomic/type.go", true),
            (
                "internal/sync.(*Mutex).Lock",
                "/opt/go/src/internal/sync/mutex.go",
                true,
            ),
            ("runtime.memmove", "runtime/memmove_amd64.s", true),
            ("main.bump", "/src/sync/main.go", false),
            ("shop/sync.Run", "shop/sync/run.go", false),
            ("example.org/runtime.Run", "run.go", false),
            ("sync", "sync.c", false),
        ] {
            let frame = Frame {
                function: Some(function.into()),
                file: Some(file.into()),
                ..Frame::default()
            };
            assert_eq!(frame.is_toolchain(), expected, "{function}");
        }
    }
}
