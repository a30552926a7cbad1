//! Reads the host's files, which in a container are below a mount of the host's `/`.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// `path` as the host sees it after its symbolic links. What does not exist yet is kept as written.
pub fn resolve(root: &Path, path: &Path) -> PathBuf {
    let push_reversed = |rest: &mut Vec<OsString>, path: &Path| {
        let components = path
            .components()
            .rev()
            .filter(|it| *it != Component::CurDir);
        rest.extend(components.map(|it| it.as_os_str().to_owned()));
    };
    let (mut real, mut rest, mut links) = (PathBuf::from("/"), Vec::new(), 0);
    push_reversed(&mut rest, path);
    while let Some(name) = rest.pop() {
        if name == ".." {
            real.pop();
            continue;
        }
        real.push(name);
        if links < MAX_LINKS
            && let Ok(target) = fs::read_link(below(root, &real))
        {
            links += 1;
            real.pop();
            push_reversed(&mut rest, &target);
        }
    }
    real
}

pub fn read(root: &Path, path: impl AsRef<Path>) -> Option<Vec<u8>> {
    fs::read(below(root, &resolve(root, path.as_ref()))).ok()
}

/// Names and uids. Not through NSS: a directory server that hangs must not stop a reload.
pub fn users(root: &Path) -> Vec<(String, u32)> {
    let passwd = read(root, "/etc/passwd").unwrap_or_default();
    let user = |line: &str| {
        let mut fields = line.split(':');
        Some((fields.next()?.to_owned(), fields.nth(1)?.parse().ok()?))
    };
    String::from_utf8_lossy(&passwd)
        .lines()
        .filter_map(user)
        .collect()
}

fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_lead_where_they_do_on_the_host() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("usr/bin")).unwrap();
        for (link, target) in [
            ("bin", "usr/bin"),
            ("usr/bin/java", "/opt/jdk/java"),
            ("usr/bin/up", "../../../../etc/./x"),
            ("loop", "loop"),
        ] {
            symlink(target, root.path().join(link)).unwrap();
        }
        for (path, real) in [
            ("/bin/later", "/usr/bin/later"),
            ("/bin/java", "/opt/jdk/java"),
            ("/bin/up", "/etc/x"),
            ("/loop/x", "/loop/x"),
        ] {
            assert_eq!(resolve(root.path(), Path::new(path)), Path::new(real));
        }
    }
}
