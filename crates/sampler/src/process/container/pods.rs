//! The pods of this node, as whoever watches the API server last saw them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::HashMap;

/// A deleted pod's last processes and counts may still be on their way.
const KEEP_REMOVED: Duration = Duration::from_secs(120);
/// A container that crashes over and over gets a new id each time.
const MAX_IDS_PER_POD: usize = 256;

/// What the sampler needs to know of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// The uid as it stands in the pod's cgroup path, with hyphens.
    pub uid: String,
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The name of the Deployment, StatefulSet, Job or the like that owns it, or else its own.
    pub workload: String,
    /// The pod's labels.
    pub labels: BTreeMap<String, String>,
    /// Each container's id, in hex with no runtime prefix, and its name.
    pub containers: Vec<(String, String)>,
}

/// The pods of this node. Clones share one directory.
#[derive(Clone, Debug, Default)]
pub struct PodDirectory(Arc<Mutex<Directory>>);

#[derive(Debug, Default)]
struct Directory {
    pods: HashMap<String, Listed>,
    revision: u64,
}

#[derive(Debug)]
struct Listed {
    pod: Arc<Pod>,
    removed: Option<Instant>,
}

impl PodDirectory {
    /// Adds or updates a pod. The ids of its earlier containers are kept.
    pub fn upsert(&self, mut pod: Pod) {
        let mut directory = self.lock();
        if let Some(old) = directory.pods.get(&pod.uid) {
            let is_gone = |(id, _): &&(String, String)| {
                pod.containers.iter().all(|(current, _)| current != id)
            };
            let earlier: Vec<_> = old
                .pod
                .containers
                .iter()
                .filter(is_gone)
                .take(MAX_IDS_PER_POD)
                .cloned()
                .collect();
            pod.containers.extend(earlier);
            if old.removed.is_none() && *old.pod == pod {
                return;
            }
        }
        directory.revision += 1;
        directory.pods.insert(
            pod.uid.clone(),
            Listed {
                pod: pod.into(),
                removed: None,
            },
        );
    }

    /// Notes that a pod was deleted. Its names stay known for two minutes.
    pub fn remove(&self, uid: &str) {
        self.retain(|listed| listed != uid);
    }

    /// Removes each pod whose uid `keep` refuses.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.lock().pods.retain(|uid, listed| {
            if !keep(uid) {
                listed.removed.get_or_insert_with(Instant::now);
            }
            listed
                .removed
                .is_none_or(|removed| removed.elapsed() < KEEP_REMOVED)
        });
    }

    /// The pod with this uid.
    pub fn get(&self, uid: &str) -> Option<Arc<Pod>> {
        self.lock().pods.get(uid).map(|listed| listed.pod.clone())
    }

    /// Rises whenever a pod is added or changed.
    pub(crate) fn revision(&self) -> u64 {
        self.lock().revision
    }

    /// Names a container that the API server never lists.
    pub(crate) fn name_sandbox(&self, uid: &str, id: &str) {
        let mut directory = self.lock();
        if let Some(listed) = directory.pods.get_mut(uid)
            && listed.pod.container_name(id).is_none()
        {
            Arc::make_mut(&mut listed.pod)
                .containers
                .push((id.to_owned(), "POD".to_owned()));
            directory.revision += 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Directory> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pod {
    /// The name of the container with this id.
    pub fn container_name(&self, id: &str) -> Option<&str> {
        self.containers
            .iter()
            .find(|(known, _)| known == id)
            .map(|(_, name)| name.as_str())
    }
}
