//! Processes that wait for the API server to name their pod or container, and the sandbox, which it never names.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::assign::Origin;
use super::container::Runtime;
use super::select::Cgroups;
use super::{Event, PodDirectory, Tracker, WaitId, WaitUpdate};
use crate::collections::shrink;

/// Past this many waits, all of them end.
const MAX_WAITS: usize = 8192;
/// Waits also end by the clock, with no news from the API server.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The API server lists a pod's real containers within seconds.
const SANDBOX_AFTER: Duration = Duration::from_secs(10);
/// What a sandbox runs under most runtimes, and on OpenShift.
const SANDBOX_PROGRAMS: [&[u8]; 2] = [b"pause", b"pod"];

pub struct Waiting {
    waits: HashMap<WaitId, Wait>,
    last_id: WaitId,
    pods_revision: u64,
    retried: Instant,
    /// By pod uid: the start of the oldest process seen in any of its containers, and that container's id.
    first_containers: HashMap<String, (u64, String)>,
}

struct Wait {
    origin: Origin,
    has_target: bool,
}

impl Waiting {
    pub fn new() -> Self {
        Self {
            waits: HashMap::default(),
            last_id: 0,
            pods_revision: 0,
            retried: Instant::now(),
            first_containers: HashMap::default(),
        }
    }

    /// Goes on with `current` if the process is as it was then, and otherwise begins a new wait.
    pub fn join(&mut self, current: Option<WaitId>, origin: &Origin, has_target: bool) -> WaitId {
        if let Some(id) = current
            && self
                .waits
                .get(&id)
                .is_some_and(|wait| wait.origin.identity == origin.identity)
        {
            return id;
        }
        self.last_id += 1;
        let origin = origin.clone();
        self.waits.insert(self.last_id, Wait { origin, has_target });
        self.last_id
    }

    /// Notes that a process which started at `start` is in these cgroups.
    pub fn note_arrival(&mut self, cgroups: &Cgroups, start: u64) {
        let placement = &cgroups.placement;
        if let (Some(uid), Some(id)) = (&placement.pod_uid, placement.container_id())
            && self
                .first_containers
                .get(uid)
                .is_none_or(|(first, _)| start < *first)
        {
            self.first_containers
                .insert(uid.clone(), (start, id.to_owned()));
        }
    }

    pub fn retain_pods(&mut self, uids: &HashSet<&str>) {
        self.first_containers
            .retain(|uid, _| uids.contains(uid.as_str()));
    }

    /// Under gVisor and Kata the sandbox does the pod's work, by any name, but it is always the first container.
    fn name_sandbox(&self, origin: &Origin, pods: &PodDirectory, now: Instant) -> Option<()> {
        let placement = &origin.identity.cgroups.placement;
        let (uid, (runtime, id)) = (placement.pod_uid.as_ref()?, placement.container.as_ref()?);
        let pod = pods
            .get(uid)
            .filter(|_| now - origin.arrived > SANDBOX_AFTER)?;
        let is_first = self
            .first_containers
            .get(uid)
            .is_some_and(|(_, first)| first == id);
        let is_sandbox = SANDBOX_PROGRAMS.contains(&origin.identity.comm())
            || *runtime == Runtime::Kata
            || (is_first && !pod.containers.is_empty());
        is_sandbox.then(|| pods.name_sandbox(uid, id))
    }
}

impl Tracker {
    /// Living processes whose pod or container has no name yet.
    pub fn processes_awaiting_pod(&self) -> u64 {
        if self.waiting.waits.is_empty() {
            return 0;
        }
        self.processes
            .values()
            .filter(|process| process.wait.is_some())
            .count() as u64
    }

    pub(super) fn follow_pods(&mut self, now: Instant) {
        let revision = self
            .assigner
            .pods
            .as_ref()
            .map_or(0, PodDirectory::revision);
        let has_news = std::mem::replace(&mut self.waiting.pods_revision, revision) != revision;
        let is_full = self.waiting.waits.len() > MAX_WAITS;
        if is_full {
            self.assigner.gave_up = Some(now);
        }
        let is_due = has_news || is_full || now - self.waiting.retried > RETRY_INTERVAL;
        if (is_due && self.update_waits(now)) || has_news {
            let affected = self.pids_where(|process| {
                process.wait.is_some()
                    || process.origin.identity.cgroups.placement.pod_uid.is_some()
            });
            affected.into_iter().for_each(|pid| self.assign(pid, now));
        }
    }

    /// Returns whether any wait ended or found its target.
    pub(super) fn update_waits(&mut self, now: Instant) -> bool {
        self.waiting.retried = now;
        if let Some(pods) = &self.assigner.pods {
            for wait in self.waiting.waits.values() {
                self.waiting.name_sandbox(&wait.origin, pods, now);
            }
        }
        let mut updates = Vec::new();
        self.waiting.waits.retain(|&id, wait| {
            let decision = self.assigner.decide(&wait.origin, now);
            let has_found_target = !wait.has_target && decision.assignment.is_some();
            wait.has_target |= has_found_target;
            if has_found_target || !decision.is_waiting {
                updates.push(WaitUpdate {
                    wait: id,
                    assignment: decision.assignment,
                    is_over: !decision.is_waiting,
                });
            }
            decision.is_waiting
        });
        shrink(&mut self.waiting.waits);
        let has_updates = !updates.is_empty();
        if has_updates {
            self.events.push(Event::WaitsUpdated(updates));
        }
        has_updates
    }
}
