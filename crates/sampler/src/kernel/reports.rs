//! Puts the ring's records back together into one notice for each change to a process.

use cpucache_ebpf::{Owner, ProcessReport, Text, TextKind};
use foldhash::HashMap;

/// A change to a process, with the texts that the kernel side sent for it.
pub struct Notice {
    pub report: ProcessReport,
    pub texts: Texts,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Texts {
    pub exe: Vec<u8>,
    /// The arguments, each ended by a zero byte.
    pub cmdline: Vec<u8>,
    /// Hierarchy ids and paths. One that is too deep to follow has no path.
    pub cgroups: Vec<(u32, Option<String>)>,
}

#[derive(Default)]
pub struct Assembler {
    waiting: HashMap<Owner, Texts>,
    /// Paths are given as process 1 sees them. On kind, the whole node lies in a container's cgroup.
    cgroup_roots: HashMap<u32, String>,
    /// Whether the kernel side has asked for a collection since this was last cleared.
    pub is_urgent: bool,
}

impl Assembler {
    pub fn push(&mut self, record: &[u8]) -> Option<Notice> {
        let (head, bytes) = record.split_at_checked(size_of::<Text>())?;
        let text: Text = bytemuck::pod_read_unaligned(head);
        let cgroup_path =
            || (text.whole != 0).then(|| String::from_utf8_lossy(&path(bytes)).into_owned());
        match text.kind {
            TextKind::COLLECT => self.is_urgent = true,
            TextKind::EXE => self.texts(text).exe = path(bytes),
            TextKind::CMDLINE => self.texts(text).cmdline.extend(bytes),
            TextKind::CGROUP_ROOT => self
                .cgroup_roots
                .extend(cgroup_path().map(|root| (text.hierarchy, root))),
            TextKind::CGROUP => {
                let root = self
                    .cgroup_roots
                    .get(&text.hierarchy)
                    .map_or("", String::as_str);
                let path = cgroup_path().map(|path| match path.strip_prefix(root) {
                    Some(below) if below.is_empty() || below.starts_with('/') => below.to_owned(),
                    _ => path,
                });
                self.texts(text).cgroups.push((text.hierarchy, path));
            }
            _ => {
                let report: ProcessReport = bytemuck::try_pod_read_unaligned(record).ok()?;
                self.is_urgent |= report.running_elsewhere != 0;
                return Some(Notice {
                    report,
                    texts: self.waiting.remove(&report.account).unwrap_or_default(),
                });
            }
        }
        None
    }

    /// Drops the texts whose reports were lost.
    pub fn forget_texts(&mut self) {
        self.waiting = HashMap::default();
    }

    fn texts(&mut self, text: Text) -> &mut Texts {
        self.waiting.entry(text.account).or_default()
    }
}

/// The root is the empty path.
fn path(components: &[u8]) -> Vec<u8> {
    let names = components
        .rsplit(|&byte| byte == 0)
        .filter(|name| !name.is_empty());
    names
        .flat_map(|name| b"/".iter().chain(name))
        .copied()
        .collect()
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use cpucache_ebpf::Change;

    use super::*;

    fn text(kind: TextKind, account: u64, whole: u64, bytes: &[u8]) -> Vec<u8> {
        [
            bytemuck::bytes_of(&Text {
                kind,
                hierarchy: 0,
                account: Owner(account),
                whole,
            }),
            bytes,
        ]
        .concat()
    }

    #[test]
    fn texts_join_their_own_report_and_cgroups_start_at_the_root_of_process_1() {
        let mut assembler = Assembler::default();
        for record in [
            text(TextKind::CGROUP_ROOT, 1, 1, b"node\0docker\0"),
            text(TextKind::EXE, 7, 1, b"sh\0bin\0"),
            text(TextKind::CMDLINE, 7, 0, b"sh\0-"),
            text(TextKind::CMDLINE, 8, 0, b"another\0"),
            text(TextKind::CMDLINE, 7, 0, b"c\0"),
            text(TextKind::CGROUP, 7, 1, b"pod\0node\0docker\0"),
            text(TextKind::CGROUP, 7, 1, b"node2\0docker\0"),
            text(TextKind::CGROUP, 7, 0, b"deep\0"),
        ] {
            assert!(assembler.push(&record).is_none());
        }
        let report = ProcessReport {
            change: Change::EXEC,
            account: Owner(7),
            ..ProcessReport::zeroed()
        };
        let cgroups = vec![
            (0, Some("/pod".into())),
            (0, Some("/docker/node2".into())),
            (0, None),
        ];
        let expected = Texts {
            exe: b"/bin/sh".into(),
            cmdline: b"sh\0-c\0".into(),
            cgroups,
        };
        assert_eq!(
            assembler.push(bytemuck::bytes_of(&report)).unwrap().texts,
            expected
        );
    }
}
