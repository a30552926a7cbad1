//! A process's cgroups, the systemd unit that they name, and the patterns that select them.

use wildmatch::WildMatch;

use crate::process::container::Placement;

/// The kinds of systemd unit that hold processes.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

/// A process's cgroup in each hierarchy where it is not at the root.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Cgroups {
    /// By hierarchy id, so cgroup v2 comes first.
    paths: Vec<(u32, String)>,
    pub placement: Placement,
    pub unit: Option<String>,
}

impl Cgroups {
    /// Takes hierarchy ids with their paths.
    pub fn new(mut paths: Vec<(u32, String)>) -> Self {
        paths.sort_unstable();
        let placements = paths.iter().map(|(_, path)| Placement::of(path));
        Self {
            placement: placements.max_by_key(Placement::detail).unwrap_or_default(),
            unit: paths
                .iter()
                .find_map(|(_, path)| unit_of(path))
                .map(str::to_owned),
            paths,
        }
    }

    /// With these hierarchies changed. Where the new path is not known, the old one is the best guess.
    pub fn moved(&self, moves: Vec<(u32, Option<String>)>) -> Self {
        let mut paths = self.paths.clone();
        for (hierarchy, path) in moves {
            if let Some(path) = path {
                paths.retain(|(other, _)| *other != hierarchy);
                paths.extend((!path.is_empty()).then_some((hierarchy, path)));
            }
        }
        Self::new(paths)
    }

    /// The first path that is in or below the pattern.
    pub fn path_under(&self, pattern: &CgroupPattern) -> Option<&str> {
        let paths = self.paths.iter().map(|(_, path)| path.as_str());
        paths.chain(["/"]).find(|path| pattern.holds(path))
    }
}

/// A `cgroup` selector: a pattern for each level.
#[derive(Default)]
pub struct CgroupPattern(Vec<WildMatch>);

impl CgroupPattern {
    pub fn new(path: &str) -> Self {
        Self(levels(path).map(WildMatch::new).collect())
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    fn holds(&self, path: &str) -> bool {
        let mut names = levels(path);
        self.0
            .iter()
            .all(|level| names.next().is_some_and(|name| level.matches(name)))
    }
}

/// As `systemctl` reads it: a plain name is a service's.
pub fn unit_pattern(name: &str) -> WildMatch {
    if is_unit(name) || name.ends_with(['*', '?']) {
        WildMatch::new(name)
    } else {
        WildMatch::new(&format!("{name}.service"))
    }
}

pub fn is_unit(name: &str) -> bool {
    UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// The outermost unit, as `ps -o unit` has it. The units of a systemd inside a container are not the host's.
fn unit_of(path: &str) -> Option<&str> {
    let name = levels(path).find(|name| is_unit(name) || Placement::is_container(name))?;
    // systemd puts `_` before a name that could be taken for a controller's file.
    is_unit(name).then(|| name.strip_prefix('_').unwrap_or(name))
}

fn levels(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|name| !name.is_empty())
}
