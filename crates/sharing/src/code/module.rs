//! The files that hold the sampled code. Each is opened at its first sample and kept open, so that it can still be
//! read when its process or container has gone.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::ops::{Index, Range};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashMapExt};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian, ReadCache, elf};
use rustix::fs::{Mode, OFlags};

use super::Arch;
use super::unwind::Frames;
use crate::event::FileIdentity;
use crate::process::Region;

/// The largest table of call frames that is read.
const MAX_FRAME_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(u32);

pub(crate) struct Module {
    pub(super) identity: FileIdentity,
    pub(super) is_system: bool,
    pub(super) elf: Option<Elf>,
    /// The process through which it was last looked for.
    tried: Option<u32>,
}

pub(crate) struct Modules {
    modules: Vec<Module>,
    ids: HashMap<FileIdentity, ModuleId>,
    /// What a recording's header lists. Absent when sampling live.
    recorded_build_ids: Option<HashMap<PathBuf, Vec<u8>>>,
}

impl Modules {
    pub fn live() -> Self {
        Self {
            modules: Vec::new(),
            ids: HashMap::new(),
            recorded_build_ids: None,
        }
    }

    pub fn recorded() -> Self {
        Self {
            recorded_build_ids: Some(HashMap::new()),
            ..Self::live()
        }
    }

    pub fn expect_build(&mut self, path: PathBuf, build_id: Vec<u8>) {
        self.recorded_build_ids
            .get_or_insert_default()
            .insert(path, build_id);
    }

    pub fn are_live(&self) -> bool {
        self.recorded_build_ids.is_none()
    }

    pub fn intern(&mut self, identity: &FileIdentity) -> ModuleId {
        *self.ids.entry(identity.clone()).or_insert_with(|| {
            let is_system = is_system(&identity.path);
            self.modules.push(Module {
                identity: identity.clone(),
                is_system,
                elf: None,
                tried: None,
            });
            ModuleId(self.modules.len() as u32 - 1)
        })
    }

    pub(super) fn open(&mut self, id: ModuleId, pid: u32, region: &Region) {
        let module = &mut self.modules[id.0 as usize];
        let may_be_found = module
            .tried
            .is_none_or(|tried| tried != pid && self.recorded_build_ids.is_none());
        if module.elf.is_some() || !may_be_found {
            return;
        }
        module.tried = Some(pid);
        let identity = &module.identity;
        module.elf = match &self.recorded_build_ids {
            None => open_live(identity, pid, region),
            Some(listed) => open_recorded(
                &identity.path,
                identity.build_id.as_ref().or(listed.get(&identity.path)),
            ),
        };
    }

    /// The paths of sampled files that could not be read.
    pub fn missing(&self) -> impl Iterator<Item = &Path> {
        let missing = self
            .modules
            .iter()
            .filter(|module| module.tried.is_some() && module.elf.is_none());
        missing
            .map(|module| module.identity.path.as_path())
            .filter(|path| path.is_absolute() && *path != "//anon")
    }
}

impl Index<ModuleId> for Modules {
    type Output = Module;

    fn index(&self, id: ModuleId) -> &Module {
        &self.modules[id.0 as usize]
    }
}

fn is_system(path: &Path) -> bool {
    let is_library = path
        .file_name()
        .is_some_and(|name| name.to_string_lossy().contains(".so"));
    path == "[vdso]"
        || is_library
            && ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
                .iter()
                .any(|dir| path.starts_with(dir))
}

fn open_live(identity: &FileIdentity, pid: u32, region: &Region) -> Option<Elf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let places = [
        // The very file, even if deleted, but only for the privileged.
        process.join(format!("map_files/{:x}-{:x}", region.start, region.end)),
        process
            .join("root")
            .join(identity.path.strip_prefix("/").ok()?),
        process.join("exe"),
        identity.path.clone(),
    ];
    // An overlay file system may put the number of a layer in the high bits.
    let inode = identity.inode? as u32;
    let is_the_mapped_file =
        |path: &&PathBuf| fs::metadata(path).is_ok_and(|file| file.ino() as u32 == inode);
    places
        .iter()
        .filter(is_the_mapped_file)
        .find_map(|path| Elf::open(path))
}

fn open_recorded(path: &Path, build_id: Option<&Vec<u8>>) -> Option<Elf> {
    let Some(build_id @ [first, rest @ ..]) = build_id.map(Vec::as_slice) else {
        return path.is_absolute().then(|| Elf::open(path))?;
    };
    // `perf record` and `perf archive` keep a copy of each sampled file here.
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    let copy = std::env::home_dir()
        .map(|home| home.join(format!(".debug/.build-id/{first:02x}/{rest}/elf")));
    let is_the_recorded_build = |elf: &Elf| {
        // Older versions of perf pad a short id with zeros.
        let found = blazesym::helper::read_elf_build_id(&elf.path())
            .ok()
            .flatten();
        found
            .and_then(|found| build_id.strip_prefix(&*found))
            .is_some_and(|rest| rest.iter().all(|&byte| byte == 0))
    };
    [Some(path), copy.as_deref()]
        .into_iter()
        .flatten()
        .filter_map(Elf::open)
        .find(is_the_recorded_build)
}

struct Segment {
    offsets: Range<u64>,
    addresses: Range<u64>,
    executable: bool,
}

pub(super) struct Elf {
    file: File,
    /// Absent if its instructions cannot be decoded. Its symbols may still be read.
    pub arch: Option<Arch>,
    loaded: Vec<Segment>,
    frames: OnceCell<Option<Frames>>,
}

impl Elf {
    fn open(path: &Path) -> Option<Self> {
        // The path comes from another process or a recording, and opening a device or a pipe may act or block.
        fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        let mut elf = Self {
            file,
            arch: None,
            loaded: Vec::new(),
            frames: OnceCell::new(),
        };
        (elf.read(0, 4) == elf::ELFMAG).then_some(())?;
        let data = ReadCache::new(&elf.file);
        if let Ok(header) = elf::FileHeader64::<LittleEndian>::parse(&data) {
            elf.arch = match header.e_machine(LittleEndian) {
                elf::EM_X86_64 => Some(Arch::X86_64),
                elf::EM_AARCH64 => Some(Arch::Arm64),
                _ => None,
            };
            for entry in header.program_headers(LittleEndian, &data).ok()? {
                let ((offset, size), address) =
                    (entry.file_range(LittleEndian), entry.p_vaddr(LittleEndian));
                let segment = Segment {
                    offsets: offset..offset.checked_add(size)?,
                    addresses: address..address.checked_add(entry.p_memsz(LittleEndian))?,
                    executable: entry.p_flags(LittleEndian) & elf::PF_X != 0,
                };
                elf.loaded
                    .extend((entry.p_type(LittleEndian) == elf::PT_LOAD).then_some(segment));
            }
        }
        Some(elf)
    }

    /// A path that leads to the open file.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// Fewer bytes at the file's end, and none on an error.
    pub fn read(&self, offset: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        let read = self.file.read_at(&mut bytes, offset).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    /// The address that the linker gave to a byte of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self
            .loaded
            .iter()
            .find(|segment| segment.offsets.contains(&offset))?;
        Some(
            segment
                .addresses
                .start
                .wrapping_add(offset - segment.offsets.start),
        )
    }

    /// What to add to an offset in the file's code to get the linker's address for it.
    pub fn code_shift(&self, offsets: Range<u64>) -> Option<u64> {
        let overlaps = |segment: &&Segment| {
            segment.offsets.start < offsets.end && offsets.start < segment.offsets.end
        };
        let segment = self
            .loaded
            .iter()
            .filter(|segment| segment.executable)
            .find(overlaps)?;
        Some(segment.addresses.start.wrapping_sub(segment.offsets.start))
    }

    pub fn contains(&self, address: u64) -> bool {
        self.loaded
            .iter()
            .any(|segment| segment.addresses.contains(&address))
    }

    pub fn frames(&self) -> Option<&Frames> {
        let read = || {
            let data = ReadCache::new(&self.file);
            let sections = elf::FileHeader64::<LittleEndian>::parse(&data)
                .ok()?
                .sections(LittleEndian, &data)
                .ok()?;
            let (_, section) = sections.section_by_name(LittleEndian, b".eh_frame")?;
            let (offset, size) = section.file_range(LittleEndian)?;
            Some(Frames::new(
                self.arch?,
                self.read(offset, size.min(MAX_FRAME_BYTES)),
                section.sh_addr(LittleEndian),
            ))
        };
        self.frames.get_or_init(read).as_ref()
    }
}
