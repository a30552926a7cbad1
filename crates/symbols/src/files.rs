//! Opens files whose paths come from another process, which may be in a container and need not be trusted.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};

/// Finds a file without opening it.
const LOOK_UP: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Where a process's paths start.
#[derive(Clone)]
pub(crate) enum Root {
    Own,
    /// Held open, so that it can still be searched when its container has gone.
    Other(Rc<OwnedFd>),
    /// No path may be opened.
    None,
}

impl Root {
    /// Opens a regular file. No link and no `..` leads out of another root.
    pub fn open(&self, path: &Path) -> Option<File> {
        let found = match self {
            Self::Own => rustix::fs::open(path, LOOK_UP, Mode::empty()),
            Self::Other(root) => {
                rustix::fs::openat2(root, path, LOOK_UP, Mode::empty(), ResolveFlags::IN_ROOT)
            }
            Self::None => return None,
        };
        let found = found.ok()?;
        // Opening a device or a pipe may act or block.
        if !FileType::from_raw_mode(rustix::fs::fstat(&found).ok()?.st_mode).is_file() {
            return None;
        }
        File::open(format!("/proc/self/fd/{}", found.as_raw_fd())).ok()
    }

    pub fn at(folder: &Path) -> Option<Self> {
        let folder = rustix::fs::open(folder, LOOK_UP | OFlags::DIRECTORY, Mode::empty()).ok()?;
        Some(Self::Other(Rc::new(folder)))
    }
}

/// A mount namespace, and the device and inode of a root folder in it.
type View = (u64, u64, u64);

/// Keeps one descriptor for all the processes that see the same files.
#[derive(Default)]
pub(crate) struct Roots(HashMap<View, Root>);

impl Roots {
    /// Absent if the process has gone or may not be inspected.
    pub fn of(&mut self, pid: u32) -> Option<Root> {
        let theirs = view(&pid.to_string())?;
        if let Some(root) = self.0.get(&theirs) {
            return Some(root.clone());
        }
        let root = if view("self") == Some(theirs) {
            Root::Own
        } else {
            Root::at(format!("/proc/{pid}/root").as_ref())?
        };
        self.0.insert(theirs, root.clone());
        Some(root)
    }
}

fn view(process: &str) -> Option<View> {
    let namespace = fs::metadata(format!("/proc/{process}/ns/mnt")).ok()?;
    let root = fs::metadata(format!("/proc/{process}/root")).ok()?;
    Some((namespace.ino(), root.dev(), root.ino()))
}

#[cfg(test)]
mod tests {
    use std::io::read_to_string;

    use super::*;

    #[test]
    fn only_regular_files_inside_the_root_are_opened() {
        let folder = tempfile::tempdir().unwrap();
        let (inside, outside) = (folder.path().join("root"), folder.path().join("outside"));
        fs::create_dir(&inside).unwrap();
        fs::write(&outside, "outside").unwrap();
        fs::write(inside.join("file"), "inside").unwrap();
        std::os::unix::fs::symlink("/file", inside.join("link")).unwrap();
        std::os::unix::fs::symlink(&outside, inside.join("escape")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inside.join("pipe"), Mode::RWXU).unwrap();
        let root = Root::at(&inside).unwrap();
        let read = |path: &str| {
            root.open(path.as_ref())
                .map(|it| read_to_string(it).unwrap())
        };
        assert_eq!(read("/link").as_deref(), Some("inside"));
        for path in ["/escape", "/../outside", "/pipe", "/"] {
            assert_eq!(read(path), None, "{path}");
        }
    }
}
