//! A stint is one process's time under one name in one group. Those that a snapshot finds alive become series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Moment;
use super::estimate::Estimator;
use super::groups::{GroupId, Groups};
use super::shares::share_out;
use super::tally::Tally;

pub type StintId = u64;

/// Which process, by which name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    pub pid: u32,
    pub start: u64,
    pub comm: Arc<str>,
}

/// Where a stint's counts go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub group: GroupId,
    /// The rule whose share of `max_processes` it may use; `None` if it is to have no series.
    pub series: Option<usize>,
}

pub struct Stint {
    pub subject: Subject,
    /// `None` while its counts are held back.
    pub place: Option<Place>,
    pub tally: Tally,
    pub estimator: Estimator,
    pub began: Moment,
    pub ended: Option<Instant>,
    is_shown: bool,
}

type SeriesKey = (GroupId, u32, Arc<str>);

#[derive(Default)]
pub struct Stints {
    /// Boxed, because up to half of a table is empty.
    pub all: HashMap<StintId, Box<Stint>>,
    shown: BTreeMap<SeriesKey, StintId>,
    last_id: StintId,
}

impl Stint {
    fn series_key(&self) -> Option<SeriesKey> {
        Some((
            self.place?.group,
            self.subject.pid,
            self.subject.comm.clone(),
        ))
    }
}

impl Stints {
    /// A process that comes back to an earlier name and group goes on with that series.
    pub fn begin(&mut self, subject: Subject, place: Option<Place>, now: Moment) -> StintId {
        let earlier = place.and_then(|place| {
            self.shown
                .get(&(place.group, subject.pid, subject.comm.clone()))
        });
        if let Some((&id, stint)) = earlier.and_then(|id| Some((id, self.all.get_mut(id)?)))
            && stint.subject == subject
        {
            (stint.place, stint.ended) = (place, None);
            return id;
        }
        self.last_id += 1;
        let (tally, estimator) = Default::default();
        let stint = Stint {
            subject,
            place,
            tally,
            estimator,
            began: now,
            ended: None,
            is_shown: false,
        };
        self.all.insert(self.last_id, stint.into());
        self.last_id
    }

    /// Forgets the stints that have ended and that nobody will read, and those whose group is gone.
    pub fn expire(
        &mut self,
        keep_exited: Duration,
        now: Moment,
        has_group: impl Fn(GroupId) -> bool,
    ) {
        self.all.retain(|_, stint| {
            let (Some(place), Some(ended)) = (stint.place, stint.ended) else {
                return true;
            };
            stint.is_shown && now.instant - ended < keep_exited && has_group(place.group)
        });
        self.shown.retain(|_, id| self.all.contains_key(id));
        super::shrink(&mut self.all);
    }

    /// Gives series to living processes while there is room, and returns how many go without.
    pub fn publish(&mut self, limit: usize, groups: &Groups) -> u64 {
        // In order of their right to a series: the living, those that have one, the oldest.
        let (mut claims, mut withdrawn) = (Vec::new(), Vec::new());
        for (&id, stint) in self
            .all
            .iter()
            .filter(|(_, stint)| stint.is_shown || stint.ended.is_none())
        {
            match stint
                .place
                .and_then(|place| Some((place.series?, place.group)))
            {
                Some(claimant) => {
                    claims.push((claimant, (stint.ended.is_some(), !stint.is_shown, id)))
                }
                None => withdrawn.extend(stint.is_shown.then_some(id)),
            }
        }
        let mut granted = Vec::new();
        if claims.len() <= limit {
            granted.extend(claims.into_iter().map(|(_, claim)| claim));
        } else {
            let mut by_rule: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
            for ((rule, group), claim) in claims {
                let target = groups.get(group).map(|group| &*group.target);
                by_rule
                    .entry(rule)
                    .or_default()
                    .entry(target)
                    .or_default()
                    .push(claim);
            }
            let rules = share_out(
                by_rule,
                |targets| targets.values().map(Vec::len).sum(),
                limit,
            );
            for (_, mut claims, quota) in
                rules.flat_map(|(_, targets, quota)| share_out(targets, Vec::len, quota))
            {
                claims.sort_unstable();
                withdrawn.extend(claims.drain(quota..).map(|(.., id)| id));
                granted.append(&mut claims);
            }
        }
        let admitted = granted
            .into_iter()
            .filter(|(_, is_new, _)| *is_new)
            .map(|(.., id)| id);
        let is_left_out =
            |it: &Stint| it.ended.is_none() && it.place.is_some_and(|place| place.series.is_some());
        let left_out = withdrawn
            .iter()
            .filter(|id| is_left_out(&self.all[id]))
            .count();
        withdrawn.into_iter().for_each(|id| self.hide(id));
        admitted.for_each(|id| self.show(id));
        left_out as u64
    }

    pub fn shown(&self) -> impl Iterator<Item = &Stint> {
        self.shown.values().map(|id| &*self.all[id])
    }

    fn show(&mut self, id: StintId) {
        let Some(stint) = self.all.get_mut(&id) else {
            return;
        };
        stint.is_shown = true;
        // An earlier process with this pid and name gives way.
        let replaced = stint
            .series_key()
            .and_then(|key| self.shown.insert(key, id));
        if let Some(earlier) = replaced.and_then(|id| self.all.get_mut(&id)) {
            earlier.is_shown = false;
        }
    }

    fn hide(&mut self, id: StintId) {
        if let Some(stint) = self.all.get_mut(&id).filter(|stint| stint.is_shown) {
            stint.is_shown = false;
            stint.series_key().and_then(|key| self.shown.remove(&key));
        }
    }
}
