//! Each way in which tools store debug information.

use std::fs::{self, File};
use std::process::Command;

use tempfile::TempDir;

use super::*;
use crate::elf::hex;

const SOURCE: &str = "long x[2];
static inline __attribute__((always_inline)) void g(void) { __atomic_fetch_add(x, 1, 0); }
void f(void) { g(); }
int main(void) { return 0; }
";

/// A program at `/app/program`, in a root of its own.
struct Program {
    root: TempDir,
    /// Of the function `f`, and of the variable `x`.
    addresses: [u64; 2],
}

impl Program {
    fn build(options: &str) -> Self {
        use object::{Object, ObjectSymbol};
        let mut program = Self {
            root: tempfile::tempdir().unwrap(),
            addresses: [0; 2],
        };
        fs::create_dir(program.root.path().join("app")).unwrap();
        fs::write(program.root.path().join("app/source.c"), SOURCE).unwrap();
        program.run(&format!(
            "cc -g -O1 {options} -c source.c && cc {options} -o program source.o"
        ));
        let elf = program.elf();
        let object = elf.object().unwrap();
        program.addresses = ["f", "x"].map(|name| object.symbol_by_name(name).unwrap().address());
        program
    }

    fn try_run(&self, script: &str) -> bool {
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(self.root.path().join("app"));
        shell.status().unwrap().success()
    }

    fn run(&self, script: &str) {
        assert!(self.try_run(script), "{script}");
    }

    fn elf(&self) -> Elf {
        Elf::new(File::open(self.root.path().join("app/program")).unwrap()).unwrap()
    }

    /// The deepest frames among the first bytes of `f`, the variable's name, and the problem.
    fn names(&self) -> (String, Option<String>, Option<String>) {
        let elf = self.elf();
        let names = Names::new(
            &elf,
            "/app/program".as_ref(),
            Root::at(self.root.path()).unwrap(),
        );
        let [function, variable] = self.addresses;
        let stacks = (0..20)
            .rev()
            .map(|offset| names.frames(&elf, function + offset));
        let describe = |frame: &Frame| {
            format!(
                "{}:{}",
                frame.function.as_deref().unwrap_or("?"),
                frame.line.unwrap_or(0)
            )
        };
        let frames: Vec<_> = stacks
            .max_by_key(Vec::len)
            .unwrap()
            .iter()
            .map(describe)
            .collect();
        let variable = names
            .symbol(&elf, variable + 8)
            .map(|it| format!("{}+{}", it.name, it.offset));
        (
            frames.join(" "),
            variable,
            names.problem().map(str::to_owned),
        )
    }

    #[track_caller]
    fn assert_named(&self) {
        assert_eq!(self.names(), ("g:2 f:3".into(), Some("x+8".into()), None));
    }

    #[track_caller]
    fn assert_problem(&self, expected: &str) {
        let problem = self.names().2.unwrap_or_default();
        assert!(problem.contains(expected), "{problem}");
    }
}

const STRIP: &str = "objcopy --only-keep-debug program program.debug
    objcopy --strip-all --add-gnu-debuglink=program.debug program";

#[test]
fn sections_may_be_compressed() {
    for format in ["none", "zlib", "zlib-gnu", "zstd"] {
        let program = Program::build("");
        if program.try_run(&format!(
            "objcopy --compress-debug-sections={format} program"
        )) {
            program.assert_named();
        } else {
            assert_eq!(format, "zstd");
            crate::skip::skip("zstd needs binutils 2.40");
        }
    }
}

#[test]
fn a_debug_file_is_found_by_its_link_in_each_usual_place() {
    for build_id in ["sha1", "none"] {
        let program = Program::build(&format!("-Wl,--build-id={build_id}"));
        program.run(STRIP);
        program.assert_named();
        program.run("mkdir .debug; mv program.debug .debug");
        program.assert_named();
        program.run("mkdir -p ../usr/lib/debug/app; mv .debug/* ../usr/lib/debug/app");
        program.assert_named();
    }
}

#[test]
fn a_debug_file_is_found_by_build_id_as_distributions_install_it() {
    let program = Program::build("-Wl,--build-id");
    program.run(STRIP);
    let id = hex(&program.elf().build_id.unwrap());
    let folder = format!("../usr/lib/debug/.build-id/{}", &id[..2]);
    program.run(&format!(
        "mkdir -p {folder}; objcopy --compress-debug-sections program.debug {folder}/{}.debug; rm program.debug",
        &id[2..]
    ));
    program.assert_named();
}

#[test]
fn a_debug_file_that_cannot_be_used_is_named_and_a_missing_one_is_missed() {
    for build_id in ["sha1", "none"] {
        let program = Program::build(&format!("-Wl,--build-id={build_id}"));
        program.run(STRIP);
        program.run("cc -g -O0 -o program.debug source.c");
        program.assert_problem("/app/program.debug is from another build");
        program.run("echo text >program.debug");
        program.assert_problem("/app/program.debug is damaged");
        program.run("rm program.debug");
        assert_eq!(program.names(), ("?:0".into(), None, None));
        let (elf, root) = (program.elf(), Root::at(program.root.path()).unwrap());
        let names = Names::new(&elf, "/app/program".as_ref(), root);
        assert!(!names.lacks_debug_file(&elf));
        names.frames(&elf, program.addresses[0]);
        assert!(names.lacks_debug_file(&elf));
    }
}

#[test]
fn split_dwarf_is_followed_and_its_loss_is_told() {
    for version in [4, 5] {
        let program = Program::build(&format!("-gdwarf-{version} -gsplit-dwarf"));
        program.assert_named();
        // GNU's dwp cannot package version 5.
        if version == 4 && crate::skip::installed("dwp") {
            program.run("dwp -o program.dwp source.dwo; mv source.dwo moved");
            program.assert_named();
        }
        program.run("rm -f source.dwo program.dwp");
        program.assert_problem("source.dwo is missing");
    }
}

#[test]
fn what_dwz_moved_to_a_common_file_is_followed() {
    if !crate::skip::installed("dwz") {
        return;
    }
    let program = Program::build("");
    program.run("cp program twin; dwz -m common.debug -M /app/common.debug program twin");
    program.assert_named();
    program.run("rm common.debug");
    program.assert_problem("/app/common.debug is missing");
}

#[test]
fn of_several_names_the_plainest_is_taken_without_its_version() {
    let program = Program::build("");
    program.run(
        r#"echo 'void __f(void) __attribute__((alias("f"))), old(void) __attribute__((alias("f")));' >>source.c
        cc -O1 -o program source.c
        objcopy --redefine-sym f=f@@NEW --redefine-sym old=old@OLD program"#,
    );
    let elf = program.elf();
    let names = Names::new(&elf, "/app/program".as_ref(), Root::None);
    assert_eq!(names.symbol(&elf, program.addresses[0]).unwrap().name, "f");
}

#[test]
fn the_c_library_has_the_innermost_line_and_the_outermost_function_of_any_other() {
    for options in ["-gdwarf-5", "-gdwarf-5 -gz", "-gdwarf-4"] {
        let program = Program::build(options);
        let elf = program.elf();
        let [whole, brief] = ["/lib/libother.so", "/lib/libc.so.6"]
            .map(|path| Names::new(&elf, path.as_ref(), Root::None));
        let mut lines = std::collections::BTreeSet::new();
        for address in (0..20).map(|offset| program.addresses[0] + offset) {
            let (frames, [frame]) = (
                whole.frames(&elf, address),
                &brief.frames(&elf, address)[..],
            ) else {
                panic!("{options}")
            };
            assert_eq!(frame.function, frames.last().unwrap().function);
            assert_eq!(frame.line, frames[0].line);
            let [full, found] = [&frames[0], frame].map(|it| it.file.clone().unwrap_or_default());
            assert!(
                full == found || (options == "-gdwarf-4" && found == "source.c"),
                "{found} for {full}"
            );
            lines.extend(frame.line);
        }
        assert!(lines.contains(&2) && lines.contains(&3), "{lines:?}");
    }
}

#[test]
fn damage_never_panics() {
    let program = Program::build("");
    let path = program.root.path().join("app/program");
    let whole = fs::read(&path).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    let mut named = 0;
    for _ in 0..200 {
        // The debug information, the symbols and the section headers are at the end.
        let mut bytes = whole.clone();
        for _ in 0..4 {
            bytes[whole.len() - random.usize(1..4500)] = random.u8(..);
        }
        fs::write(&path, bytes).unwrap();
        if Elf::new(File::open(&path).unwrap()).is_some() {
            named += usize::from(program.names().0.contains("f:"));
            let elf = program.elf();
            Names::new(&elf, C_LIBRARY.as_ref(), Root::None).frames(&elf, program.addresses[0]);
        }
    }
    assert!(named > 50, "{named}");
}
