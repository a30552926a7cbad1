//! The names that Docker, Podman and LXC give their containers, found without a runtime's socket.

use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{Placement, Runtime};
use crate::process::blocking::Worker;
use crate::process::host;

/// Past this many, the names of containers that have no process are dropped.
const MIN_CAPACITY: usize = 4096;
const MAX_NAME_BYTES: usize = 255;

pub struct ContainerNames {
    pub host_root: PathBuf,
    /// By id. Empty for a Docker container whose name could not be read.
    names: HashMap<String, String>,
    capacity: usize,
    worker: Worker,
}

impl ContainerNames {
    pub fn new(host_root: &Path) -> Self {
        Self {
            host_root: host_root.to_owned(),
            names: HashMap::default(),
            capacity: MIN_CAPACITY,
            worker: Worker::default(),
        }
    }

    /// `None` in a pod, where the API server gives the names.
    pub fn of<'a>(&'a self, placement: &'a Placement) -> Option<&'a str> {
        match placement
            .container
            .as_ref()
            .filter(|_| placement.pod_uid.is_none())?
        {
            (Runtime::Lxc, name) => Some(name),
            (_, id) => self
                .names
                .get(id)
                .map(String::as_str)
                .filter(|name| !name.is_empty()),
        }
    }

    /// Podman starts each container through conmon, which has the id and the name on its command line.
    pub fn is_monitor(comm: &[u8]) -> bool {
        comm == b"conmon"
    }

    /// The first name for an id stays: the real monitor runs before anyone else can know the id.
    pub fn learn_from_monitor(&mut self, comm: &[u8], cmdline: &str) {
        let value_of = |flag| cmdline.split(' ').skip_while(|word| *word != flag).nth(1);
        if Self::is_monitor(comm)
            && let (Some(id), Some(name)) = (value_of("-c"), value_of("-n"))
            && id.len().max(name.len()) <= MAX_NAME_BYTES
        {
            self.names
                .entry(id.to_owned())
                .or_insert_with(|| name.to_owned());
        }
    }

    /// Reads the name of a Docker container that is seen for the first time.
    pub fn look_up(&mut self, placement: &Placement) {
        if let (None, Some((Runtime::Docker, id))) = (&placement.pod_uid, &placement.container)
            && !self.names.contains_key(id)
        {
            let (root, wanted) = (self.host_root.clone(), id.clone());
            let name = self
                .worker
                .run(move || docker_name(&root, &wanted))
                .flatten();
            self.names.insert(id.clone(), name.unwrap_or_default());
        }
    }

    pub fn is_full(&self) -> bool {
        self.names.len() >= self.capacity
    }

    pub fn make_room<'a>(&mut self, in_use: impl Iterator<Item = &'a Placement>) {
        if self.is_full() {
            let ids: HashSet<_> = in_use.filter_map(Placement::container_id).collect();
            self.names.retain(|id, _| ids.contains(id.as_str()));
            self.capacity = MIN_CAPACITY.max(2 * self.names.len());
        }
    }
}

fn docker_name(root: &Path, id: &str) -> Option<String> {
    let field = |file: &str, key: &str| {
        let document: Value = serde_json::from_slice(&host::read(root, file)?).ok()?;
        Some(document.get(key)?.as_str()?.to_owned())
    };
    let data =
        field("/etc/docker/daemon.json", "data-root").unwrap_or_else(|| "/var/lib/docker".into());
    let name = field(&format!("{data}/containers/{id}/config.v2.json"), "Name")?;
    Some(name.trim_start_matches('/').to_owned())
}
