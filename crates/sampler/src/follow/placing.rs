//! Decides a process's target and container, or that it must wait for its pod's name.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::select::{Identity, Match, Selection};
use crate::{Container, PodDirectory};

/// After this long without word of its pod, a container counts under its short id.
const PATIENCE: Duration = Duration::from_secs(600);
/// The API server lists a container within seconds. One that runs `pause` and stays unlisted is the pod's sandbox.
const SANDBOX_AFTER: Duration = Duration::from_secs(10);
/// Ancestors beyond this many that wait for their pod hand nothing down.
const MAX_WAITING_ANCESTORS: usize = 16;

/// A process as it is between two changes, and where it comes from.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub identity: Identity,
    pub ancestry: Ancestry,
    /// When it, or the ancestor that it stayed with, came into its container.
    pub arrived: Instant,
}

/// What a process's ancestors hand down.
#[derive(Clone, Debug)]
pub enum Ancestry {
    Known(Option<Match>),
    /// The parent at the fork, whose pod was not known yet, and how many such ancestors there are.
    Waiting(Arc<Lineage>, usize),
}

impl Ancestry {
    /// What a process that is still waiting hands down.
    pub fn of_waiting(parent: &Lineage) -> Self {
        match parent.ancestry {
            Self::Waiting(_, MAX_WAITING_ANCESTORS) => parent.ancestry.clone(),
            Self::Waiting(_, depth) => Self::Waiting(parent.clone().into(), depth + 1),
            Self::Known(_) => Self::Waiting(parent.clone().into(), 1),
        }
    }
}

pub struct Verdict {
    /// Its own match, or else what it inherits.
    pub found: Option<Match>,
    pub bequest: Option<Match>,
    pub container: Option<Arc<Container>>,
}

pub struct Placer {
    pub selection: Selection,
    pub pods: Option<PodDirectory>,
    /// Whatever arrived before this waits no longer.
    pub impatient_before: Option<Instant>,
}

impl Placer {
    /// `None` while the names of its pod and container may yet come.
    pub fn verdict(&self, lineage: &Lineage, now: Instant) -> Option<Verdict> {
        let placement = &lineage.identity.cgroups.placement;
        let directory = self.pods.as_ref().zip(placement.pod_uid.as_deref());
        let pod = directory.and_then(|(pods, uid)| pods.get(uid));
        let name = pod
            .as_ref()
            .zip(placement.container_id.as_deref())
            .and_then(|(pod, id)| pod.container_name(id));
        let is_unnamed = directory.is_some()
            && (pod.is_none() || (name.is_none() && placement.container_id.is_some()));
        let may_wait = now - lineage.arrived < PATIENCE
            && self.impatient_before.is_none_or(|it| lineage.arrived > it);
        if is_unnamed && may_wait {
            return None;
        }
        let inherited = match &lineage.ancestry {
            Ancestry::Known(inherited) => inherited.clone(),
            Ancestry::Waiting(parent, _) => self.verdict(parent, now)?.bequest,
        };
        let own = self
            .selection
            .first_match(&lineage.identity, pod.as_deref());
        let container = name.or(placement.short_id()).map(|name| Container {
            namespace: pod
                .as_ref()
                .map(|pod| pod.namespace.clone())
                .unwrap_or_default(),
            pod: pod.as_ref().map(|pod| pod.name.clone()).unwrap_or_default(),
            name: name.to_owned(),
        });
        Some(Verdict {
            found: own.clone().or_else(|| inherited.clone()),
            bequest: self.selection.bequest(own, inherited),
            container: container.map(Arc::new),
        })
    }

    pub fn recognise_sandbox(
        &self,
        Lineage {
            identity, arrived, ..
        }: &Lineage,
        now: Instant,
    ) {
        let placement = &identity.cgroups.placement;
        if let (Some(pods), Some(uid), Some(id)) =
            (&self.pods, &placement.pod_uid, &placement.container_id)
            && identity.comm() == b"pause"
            && now - *arrived > SANDBOX_AFTER
        {
            pods.name_sandbox(uid, id);
        }
    }
}
