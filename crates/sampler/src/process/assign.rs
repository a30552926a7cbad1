//! Decides a process's target and container: by its own match, or else by an ancestor's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::container::ContainerNames;
use super::select::{Identity, Match, Outcome, Selection, Surroundings};
use super::{Assignment, Pod, PodDirectory};
use crate::Container;

/// After this long without its name from the API server, a container counts under its short id.
const MAX_WAIT: Duration = Duration::from_secs(600);
/// The same, when the whole pod is unknown and only the container's labels depend on it.
const MAX_WAIT_FOR_LABELS: Duration = Duration::from_secs(30);
/// Ancestors beyond this many that wait for their pod pass nothing on.
const MAX_WAITING_ANCESTORS: usize = 16;

/// All that decides a process's assignment.
#[derive(Clone, Debug)]
pub struct Origin {
    pub identity: Identity,
    pub inheritance: Inheritance,
    /// When it, or the ancestor that it stayed with, came into its container.
    pub arrived: Instant,
}

/// The target that a process gets if it matches no rule itself.
#[derive(Clone, Debug)]
pub enum Inheritance {
    Nothing,
    From(Arc<Ancestor>),
    /// The parent at the fork, whose pod was not known yet, and how many such ancestors there are.
    Waiting(Arc<Origin>, usize),
}

/// The nearest ancestor that matched a rule with `children`. It is matched again when the rules change.
#[derive(Debug)]
pub struct Ancestor {
    pub identity: Identity,
    found: Match,
}

/// What a process gives to the children that it forks.
pub enum ForChildren {
    /// Its own match. Few processes ever fork, so it becomes an [`Ancestor`] only then.
    Match(Match),
    Inheritance(Inheritance),
}

pub struct Decision {
    pub assignment: Option<Assignment>,
    pub is_waiting: bool,
    pub may_change: bool,
    pub for_children: ForChildren,
}

pub struct Assigner {
    pub selection: Selection,
    pub pods: Option<PodDirectory>,
    pub names: ContainerNames,
    /// Whatever arrived up to this time waits no longer.
    pub gave_up: Option<Instant>,
}

impl Assigner {
    pub fn new(names: ContainerNames) -> Self {
        Self {
            selection: Selection::default(),
            pods: None,
            names,
            gave_up: None,
        }
    }

    pub fn decide(&self, origin: &Origin, now: Instant) -> Decision {
        let identity = &origin.identity;
        let pod = self.pod_of(identity);
        let waited = now - origin.arrived;
        let may_wait = waited < MAX_WAIT && self.gave_up.is_none_or(|time| origin.arrived > time);
        let surroundings = self.surroundings(identity, pod.as_deref(), may_wait);
        let undecided = || Decision {
            assignment: None,
            is_waiting: true,
            may_change: true,
            for_children: ForChildren::Inheritance(Inheritance::of_waiting(origin)),
        };

        let Outcome::Decided { found, may_change } =
            self.selection.first_match(identity, &surroundings)
        else {
            return undecided();
        };
        let is_descendant = matches!(origin.inheritance, Inheritance::From(_));
        let spares = |found: &Match| self.selection.rules()[found.rule].spares_descendants;
        let found = found.filter(|found| !(is_descendant && spares(found)));
        let for_children = match self.taking_children(found.clone()) {
            Some(own) => ForChildren::Match(own),
            None => ForChildren::Inheritance(self.resolve(&origin.inheritance, now)),
        };
        let is_inherited = found.is_none();
        let found = match &for_children {
            ForChildren::Inheritance(Inheritance::From(ancestor)) if is_inherited => {
                Some(ancestor.found.clone())
            }
            ForChildren::Inheritance(Inheritance::Waiting(..)) if is_inherited => {
                return undecided();
            }
            _ => found,
        };
        let is_waiting = found.is_some()
            && surroundings.awaits_container
            && (pod.is_some() || waited < MAX_WAIT_FOR_LABELS);
        Decision {
            assignment: found.map(|found| Assignment {
                per_process: self.selection.rules()[found.rule].per_process,
                found,
                is_inherited,
                container: self
                    .container_of(identity, pod.as_deref())
                    .filter(|_| !is_waiting),
            }),
            is_waiting,
            may_change,
            for_children,
        }
    }

    /// What an ancestor with this identity passes on by its own match, waiting for nothing.
    pub fn inheritance_from(&self, identity: &Identity) -> Inheritance {
        let pod = self.pod_of(identity);
        let surroundings = self.surroundings(identity, pod.as_deref(), false);
        match self.selection.first_match(identity, &surroundings) {
            Outcome::Decided { found, .. } => self
                .taking_children(found)
                .map_or(Inheritance::Nothing, |found| {
                    Inheritance::of_ancestor(identity, found)
                }),
            Outcome::Undecided => Inheritance::Nothing,
        }
    }

    /// It stays `Waiting` only while the ancestors' own outcome is open.
    pub fn resolve(&self, inheritance: &Inheritance, now: Instant) -> Inheritance {
        match inheritance {
            Inheritance::Waiting(parent, _) => self
                .decide(parent, now)
                .for_children
                .inheritance(&parent.identity),
            known => known.clone(),
        }
    }

    fn taking_children(&self, found: Option<Match>) -> Option<Match> {
        found.filter(|found| self.selection.rules()[found.rule].children)
    }

    fn pod_of(&self, identity: &Identity) -> Option<Arc<Pod>> {
        self.pods
            .as_ref()?
            .get(identity.cgroups.placement.pod_uid.as_deref()?)
    }

    fn surroundings<'a>(
        &'a self,
        identity: &'a Identity,
        pod: Option<&'a Pod>,
        may_wait: bool,
    ) -> Surroundings<'a> {
        let placement = &identity.cgroups.placement;
        let may_wait = may_wait && self.pods.is_some() && placement.pod_uid.is_some();
        let name = placement.name_in(pod).or_else(|| self.names.of(placement));
        let awaits_pod = may_wait && pod.is_none();
        Surroundings {
            pod,
            container: name.or(placement.short_id()),
            awaits_pod,
            awaits_container: awaits_pod
                || (may_wait && placement.container.is_some() && name.is_none()),
        }
    }

    fn container_of(&self, identity: &Identity, pod: Option<&Pod>) -> Option<Arc<Container>> {
        let placement = &identity.cgroups.placement;
        Some(Arc::new(Container {
            name: placement.name_in(pod).or(placement.short_id())?.to_owned(),
            namespace: pod.map(|pod| pod.namespace.clone()).unwrap_or_default(),
            pod: pod.map(|pod| pod.name.clone()).unwrap_or_default(),
            runtime_name: self.names.of(placement).unwrap_or_default().to_owned(),
        }))
    }
}

impl ForChildren {
    pub const NOTHING: Self = Self::Inheritance(Inheritance::Nothing);

    /// Takes the parent's identity. All its children share the result.
    pub fn inheritance(&mut self, parent: &Identity) -> Inheritance {
        let inheritance = match self {
            Self::Match(found) => Inheritance::of_ancestor(parent, found.clone()),
            Self::Inheritance(inheritance) => return inheritance.clone(),
        };
        *self = Self::Inheritance(inheritance.clone());
        inheritance
    }
}

impl Inheritance {
    fn of_ancestor(identity: &Identity, found: Match) -> Self {
        let identity = identity.clone();
        Self::From(Arc::new(Ancestor { identity, found }))
    }

    fn of_waiting(parent: &Origin) -> Self {
        match parent.inheritance {
            Self::Waiting(_, MAX_WAITING_ANCESTORS) => parent.inheritance.clone(),
            Self::Waiting(_, depth) => Self::Waiting(parent.clone().into(), depth + 1),
            _ => Self::Waiting(parent.clone().into(), 1),
        }
    }
}
