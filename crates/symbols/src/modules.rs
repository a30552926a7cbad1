//! The files that hold the sampled code. Each is opened at its first sample and kept open, so that it can still be
//! read when its process or container has gone.

use std::cell::OnceCell;
use std::fs::File;
use std::io::Write;
use std::ops::{Index, Range};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::decode::Arch;
use crate::elf::{Elf, hex};
use crate::files::{Root, Roots};
use crate::frame::{Frame, Variable};
use crate::go::GoTable;
use crate::mapping::{FileIdentity, VDSO, open_identified, read_maps};
use crate::memory::ProcessMemory;
use crate::names::Names;
use crate::unwind::{CallFrameTable, Step};

/// Where files and process ids come from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// The processes run on this machine now.
    Live,
    /// Files are looked for at their recorded paths.
    Recorded,
    /// The caller hands over open files, and no path is opened.
    Provided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(u32);

pub(crate) struct Module {
    pub identity: FileIdentity,
    pub is_system: bool,
    pub is_anonymous: bool,
    pub elf: Option<Elf>,
    pub root: Root,
    /// The process through which it was last looked for.
    tried: Option<u32>,
    go: OnceCell<Option<GoTable>>,
    call_frames: OnceCell<Option<CallFrameTable>>,
    names: OnceCell<Names>,
}

impl Module {
    /// How to find the caller from the instruction at `offset`, if the file says.
    pub fn step(&self, arch: Arch, offset: u64) -> Option<Step> {
        let elf = self.intact_elf()?;
        let address = elf.address_of(offset)?;
        if let Some(frame_size) = self.go(elf).and_then(|go| go.frame_size(address)) {
            return Some(frame_size.map_or(Step::Outermost, |size| Step::in_go(arch, size)));
        }
        let table = self
            .call_frames
            .get_or_init(|| CallFrameTable::new(arch, elf));
        table.as_ref()?.step(arch, address)
    }

    pub fn frames(&self, offset: u64) -> Option<Vec<Frame>> {
        let elf = self.intact_elf()?;
        let address = elf.address_of(offset)?;
        let in_go = self.go(elf).and_then(|go| go.frames(address));
        in_go.or_else(|| Some(self.names(elf).frames(elf, address)))
    }

    pub fn variable(&self, address: u64) -> Option<Variable> {
        let elf = self.intact_elf()?;
        self.names(elf).symbol(elf, address)
    }

    pub fn debug_problem(&self) -> Option<&str> {
        self.names.get()?.problem()
    }

    /// A system library is left out, since its callers are what matters.
    pub fn lacks_debug_file(&self) -> bool {
        let opened = self.names.get().zip(self.intact_elf());
        !self.is_system && opened.is_some_and(|(names, elf)| names.lacks_debug_file(elf))
    }

    /// Whether it was sampled, is a file, and could not be read.
    pub fn is_missing(&self) -> bool {
        let is_file = !self.is_anonymous && self.identity.path.is_absolute();
        self.tried.is_some() && is_file && self.intact_elf().is_none()
    }

    fn intact_elf(&self) -> Option<&Elf> {
        self.elf.as_ref().filter(|elf| elf.is_intact())
    }

    fn go(&self, elf: &Elf) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::find(elf)).as_ref()
    }

    fn names(&self, elf: &Elf) -> &Names {
        self.names
            .get_or_init(|| Names::new(elf, &self.identity.path, self.root.clone()))
    }
}

pub(crate) struct Modules {
    pub mode: Mode,
    pub roots: Roots,
    /// What a recording's header lists.
    pub recorded_build_ids: HashMap<PathBuf, Vec<u8>>,
    modules: Vec<Module>,
    ids: HashMap<FileIdentity, ModuleId>,
}

impl Modules {
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            roots: Roots::default(),
            recorded_build_ids: HashMap::default(),
            modules: Vec::new(),
            ids: HashMap::default(),
        }
    }

    pub fn intern(&mut self, identity: &FileIdentity) -> ModuleId {
        *self.ids.entry(identity.clone()).or_insert_with(|| {
            self.modules.push(Module {
                identity: identity.clone(),
                is_system: is_system(&identity.path),
                is_anonymous: identity.is_anonymous(),
                elf: None,
                root: if self.mode == Mode::Provided {
                    Root::None
                } else {
                    Root::Own
                },
                tried: None,
                go: OnceCell::new(),
                call_frames: OnceCell::new(),
                names: OnceCell::new(),
            });
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    pub fn provide(&mut self, identity: &FileIdentity, file: File) {
        let id = self.intern(identity);
        let module = &mut self.modules[id.0 as usize];
        if module.elf.is_none() {
            module.elf = Elf::new(file);
        }
    }

    /// Opens the file, unless that has been done. Process `pid` has it at `addresses`.
    pub fn open(&mut self, id: ModuleId, pid: u32, addresses: Range<u64>) {
        let module = &mut self.modules[id.0 as usize];
        // One process may have exited too soon, and another still have the file.
        let may_be_found = match module.tried {
            None => true,
            Some(tried) => tried != pid && self.mode == Mode::Live && !module.is_anonymous,
        };
        if module.elf.is_some() || !may_be_found {
            return;
        }
        module.tried = Some(pid);
        let identity = &module.identity;
        module.elf = match self.mode {
            Mode::Live if identity.path == *VDSO => copy_own_vdso().and_then(Elf::new),
            Mode::Live => {
                module.root = self.roots.of(pid).unwrap_or(Root::Own);
                open_identified(pid, addresses, identity).and_then(Elf::new)
            }
            Mode::Recorded => {
                let listed = self.recorded_build_ids.get(&identity.path);
                open_recorded(&identity.path, identity.build_id.as_ref().or(listed))
            }
            Mode::Provided => None,
        };
    }

    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.modules.iter()
    }
}

impl Index<ModuleId> for Modules {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }
}

fn is_system(path: &Path) -> bool {
    const FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
    let is_library = path
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains(".so"));
    path == VDSO || is_library && FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// The kernel gives every 64-bit process the same one.
fn copy_own_vdso() -> Option<File> {
    let pid = std::process::id();
    let vdso = read_maps(pid)
        .into_iter()
        .find(|it| it.file.path == *VDSO)?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&ProcessMemory::new(pid).read(vdso.start, vdso.end - vdso.start))
        .ok()?;
    Some(copy)
}

fn open_recorded(path: &Path, build_id: Option<&Vec<u8>>) -> Option<Elf> {
    let open = |path: &Path| Elf::new(Root::Own.open(path).filter(|_| path.is_absolute())?);
    let Some(build_id) = build_id.filter(|id| !id.is_empty()) else {
        return open(path);
    };
    // `perf record` and `perf archive` keep a copy of each sampled file here.
    let (first, rest) = build_id.split_at(1);
    let copy = std::env::home_dir()
        .map(|home| home.join(format!(".debug/.build-id/{}/{}/elf", hex(first), hex(rest))));
    // Older versions of perf pad a short id with zeros.
    let is_the_recorded_build = |elf: &Elf| {
        let padding = elf
            .build_id
            .as_deref()
            .and_then(|found| build_id.strip_prefix(found));
        padding.is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
    };
    [Some(path), copy.as_deref()]
        .into_iter()
        .flatten()
        .filter_map(open)
        .find(is_the_recorded_build)
}
