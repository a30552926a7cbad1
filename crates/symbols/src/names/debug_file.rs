//! Finds the files that hold a program's debug information, in the places where GDB looks.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use crate::elf::{Elf, hex};
use crate::files::Root;

/// Where Debian's `-dbgsym` and Fedora's `-debuginfo` packages install.
const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub(crate) struct DebugFiles {
    program: PathBuf,
    root: Root,
    problem: OnceCell<String>,
}

impl DebugFiles {
    pub fn new(program: &Path, root: Root) -> Self {
        Self {
            program: program.into(),
            root,
            problem: OnceCell::new(),
        }
    }

    /// Notes why debug information cannot be used. Later problems mostly follow from the first, which alone is kept.
    pub fn note_problem(&self, clause: String) {
        self.problem.get_or_init(|| clause);
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.get().map(String::as_str)
    }

    pub fn open(&self, path: &Path) -> Option<Elf> {
        Elf::new(self.root.open(path)?)
    }

    pub fn beside_program(&self, name: impl AsRef<Path>) -> PathBuf {
        self.program.with_file_name("").join(name)
    }

    /// The package of a program's split debug information.
    pub fn find_package(&self) -> Option<Elf> {
        self.open(&self.program.with_added_extension("dwp"))
    }

    /// The file that `objcopy --only-keep-debug` made of a stripped program.
    pub fn find_separate(&self, program: &Elf) -> Option<Elf> {
        let object = program.object()?;
        let link = object.gnu_debuglink().ok().flatten();
        let mut places = program
            .build_id
            .as_deref()
            .map_or_else(Vec::new, |id| self.by_build_id(id));
        if let Some((name, _)) = link {
            let name = Path::new(OsStr::from_bytes(name));
            let beside = self.beside_program(name);
            let installed =
                Path::new(SYSTEM_FOLDER).join(beside.strip_prefix("/").unwrap_or(&beside));
            let paths = [
                self.beside_program(Path::new(".debug").join(name)),
                beside,
                installed,
            ];
            // The debug file may have the program's own name.
            let paths = paths.into_iter().filter(|path| *path != self.program);
            places.extend(paths.map(|path| (self.root.clone(), path)));
        }
        self.first_match(places, |candidate| match (&program.build_id, link) {
            (Some(_), _) => candidate.build_id == program.build_id,
            (None, link) => link.is_some_and(|(_, checksum)| crc32(candidate.bytes()) == checksum),
        })
    }

    /// The file to which `dwz` moved what several debug files have in common, if it did. The error is a clause.
    pub fn find_supplementary(&self, debug_file: &Elf) -> Result<Option<Elf>, String> {
        let object = debug_file.object();
        let Some((path, id)) = object.and_then(|it| it.gnu_debugaltlink().ok().flatten()) else {
            return Ok(None);
        };
        let path = Path::new(OsStr::from_bytes(path));
        let mut places = self.by_build_id(id);
        places.extend(self.roots().map(|root| (root, self.beside_program(path))));
        // A relative path starts at the debug file. Distributions keep the target in this folder.
        let in_system_folder = path.iter().skip_while(|part| *part != ".dwz");
        let installed = Path::new(SYSTEM_FOLDER).join(in_system_folder.collect::<PathBuf>());
        places.extend(self.roots().map(|root| (root, installed.clone())));
        match self.first_match(places, |candidate| {
            candidate.build_id.as_deref() == Some(id)
        }) {
            None => Err(format!(
                "its supplementary file {} is missing",
                path.display()
            )),
            found => Ok(found),
        }
    }

    /// The host may have the debug package for a program in a container. A build id makes sure that it is the right one.
    fn roots(&self) -> impl Iterator<Item = Root> {
        let host = matches!(self.root, Root::Other(_)).then_some(Root::Own);
        [self.root.clone()].into_iter().chain(host)
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<(Root, PathBuf)> {
        let Some((first, rest)) = id.split_at_checked(1) else {
            return Vec::new();
        };
        let installed = format!(
            "{SYSTEM_FOLDER}/.build-id/{}/{}.debug",
            hex(first),
            hex(rest)
        );
        let mut places: Vec<_> = self
            .roots()
            .map(|root| (root, PathBuf::from(&installed)))
            .collect();
        // What `debuginfod-find` or GDB has fetched.
        if let Some((home, host)) = std::env::home_dir().zip(self.roots().last()) {
            let cached = format!(".cache/debuginfod_client/{}/debuginfo", hex(id));
            places.push((host, home.join(cached)));
        }
        places
    }

    fn first_match(
        &self,
        places: Vec<(Root, PathBuf)>,
        matches: impl Fn(&Elf) -> bool,
    ) -> Option<Elf> {
        let mut problem = None;
        for (root, path) in places {
            let fault = match root.open(&path).map(Elf::new) {
                None => continue,
                Some(None) => "is damaged",
                Some(Some(elf)) if matches(&elf) => return Some(elf),
                Some(Some(_)) => "is from another build",
            };
            problem.get_or_insert(format!("{} {fault}", path.display()));
        }
        self.note_problem(problem?);
        None
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
