//! A process's mappings, and the files behind them. Nothing here parses those files.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use crate::files::Root;

pub(crate) const VDSO: &str = "[vdso]";

/// A range of a process's addresses, and what is behind it.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// One past the last.
    pub end: u64,
    /// Of the first address, in the file.
    pub offset: u64,
    /// Whether it holds code.
    pub executable: bool,
    /// Whether other processes that map the file see its writes.
    pub shared: bool,
    /// What is mapped.
    pub file: FileIdentity,
}

/// A mapped file, or a name such as `//anon`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    /// As the process saw it, which may be inside a container.
    pub path: PathBuf,
    /// The major and minor number.
    pub device: (u32, u32),
    /// A recording may have the build id instead.
    pub inode: Option<u64>,
    /// The GNU build id.
    pub build_id: Option<Vec<u8>>,
}

impl FileIdentity {
    /// Whether it is memory with no file on a disk, where a JIT compiler puts its code.
    pub(crate) fn is_anonymous(&self) -> bool {
        const NAMES: [&str; 5] = ["//anon", "[", "/memfd:", "/dev/zero", "/anon_hugepage"];
        let path = self.path.as_os_str().as_bytes();
        self.path != *VDSO && NAMES.iter().any(|name| path.starts_with(name.as_bytes()))
    }
}

/// A running process's mappings. Empty if it has gone or may not be inspected.
pub fn read_maps(pid: u32) -> Vec<Mapping> {
    // A main thread that has exited has no maps, though the others do.
    let text = thread_ids(pid)
        .filter_map(|tid| fs::read(format!("/proc/{pid}/task/{tid}/maps")).ok())
        .find(|text| !text.is_empty())
        .unwrap_or_default();
    let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(&text).as_bytes());
    maps.into_iter().flatten().map(mapping).collect()
}

pub(crate) fn thread_ids(pid: u32) -> impl Iterator<Item = u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    tasks.filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok())
}

fn mapping(map: MemoryMap) -> Mapping {
    let path = match map.pathname {
        MMapPath::Path(path) => path,
        MMapPath::Vsys(_) => "/SYSV".into(),
        MMapPath::Vdso => VDSO.into(),
        _ => "//anon".into(),
    };
    Mapping {
        start: map.address.0,
        end: map.address.1,
        offset: map.offset,
        executable: map.perms.contains(MMPermissions::EXECUTE),
        shared: map.perms.contains(MMPermissions::SHARED),
        file: FileIdentity {
            path,
            device: (map.dev.0.cast_unsigned(), map.dev.1.cast_unsigned()),
            inode: Some(map.inode),
            build_id: None,
        },
    }
}

/// Opens the very file that a running process has mapped, even if it is in a container or has been deleted.
pub fn open_mapped(pid: u32, mapping: &Mapping) -> Option<File> {
    open_identified(pid, mapping.start..mapping.end, &mapping.file)
}

pub(crate) fn open_identified(
    pid: u32,
    addresses: Range<u64>,
    file: &FileIdentity,
) -> Option<File> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let paths = [
        // This leads to a deleted file too, but only for the privileged.
        process.join(format!(
            "map_files/{:x}-{:x}",
            addresses.start, addresses.end
        )),
        process.join("root").join(file.path.strip_prefix("/").ok()?),
        process.join("exe"),
        file.path.clone(),
    ];
    // An overlay file system may put the number of a layer in the high bits.
    let inode = file.inode? as u32;
    paths
        .iter()
        .filter(|path| fs::metadata(path).is_ok_and(|found| found.ino() as u32 == inode))
        .find_map(|path| Root::Own.open(path))
}
