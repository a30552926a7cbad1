//! A span is one process's time under one name in one group. Those that a snapshot finds alive become series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Moment;
use super::estimate::Estimator;
use super::groups::{GroupId, Groups};
use super::retired::Retired;
use super::shares::share_out;
use super::sums::Sums;
use crate::collections::shrink;
use crate::process::ProcessName;

pub type SpanId = u64;

/// Where a span's counts go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub group: GroupId,
    /// The rule whose share of `max_processes` it may use; `None` if it is to have no series.
    pub series: Option<usize>,
}

pub struct Span {
    pub process: ProcessName,
    /// `None` while its counts are held back.
    pub place: Option<Place>,
    pub sums: Sums,
    pub estimator: Estimator,
    pub began: Moment,
    pub ended: Option<Instant>,
    /// Whether its pod or container has no name yet. It is kept until then.
    pub is_waiting: bool,
    /// Whether its process lived on after it, and so may come back to this name and group.
    pub may_resume: bool,
    is_shown: bool,
    was_shown: bool,
}

type SeriesKey = (GroupId, u32, Arc<str>);

#[derive(Default)]
pub struct Spans {
    /// Boxed, because up to half of a table is empty.
    pub all: HashMap<SpanId, Box<Span>>,
    shown: BTreeMap<SeriesKey, SpanId>,
    retired: Retired<SeriesKey, Box<Span>>,
    last_id: SpanId,
}

impl Span {
    fn new(process: ProcessName, now: Moment) -> Self {
        Self {
            process,
            place: None,
            sums: Sums::default(),
            estimator: Estimator::default(),
            began: now,
            ended: None,
            is_waiting: false,
            may_resume: false,
            is_shown: false,
            was_shown: false,
        }
    }

    fn resume(&mut self, place: Place) {
        self.place = Some(place);
        self.ended = None;
        self.may_resume = false;
    }

    fn series_key(&self) -> Option<SeriesKey> {
        Some((
            self.place?.group,
            self.process.pid,
            self.process.comm.clone(),
        ))
    }
}

impl Spans {
    /// A process that comes back to an earlier name and group goes on with that series.
    pub fn begin(&mut self, process: ProcessName, place: Place, now: Moment) -> SpanId {
        let key = (place.group, process.pid, process.comm.clone());
        if let Some(&id) = self.shown.get(&key)
            && let Some(span) = self.all.get_mut(&id).filter(|span| span.process == process)
        {
            span.resume(place);
            return id;
        }
        let retired = self
            .retired
            .take(&key)
            .filter(|span| span.process == process);
        let mut span = retired.unwrap_or_else(|| Span::new(process, now).into());
        span.resume(place);
        self.insert(span)
    }

    pub fn begin_waiting(
        &mut self,
        process: ProcessName,
        place: Option<Place>,
        now: Moment,
    ) -> SpanId {
        self.insert(Box::new(Span {
            place,
            is_waiting: true,
            ..Span::new(process, now)
        }))
    }

    fn insert(&mut self, span: Box<Span>) -> SpanId {
        self.last_id += 1;
        self.all.insert(self.last_id, span);
        self.last_id
    }

    /// Takes the new index of each old rule.
    pub fn renumber(&mut self, renumbered: &[Option<usize>]) {
        for place in self.all.values_mut().filter_map(|span| span.place.as_mut()) {
            place.series = place.series.and_then(|rule| renumbered[rule]);
        }
    }

    /// The counters changed: see [`Sums::rearrange`].
    pub fn rearrange(&mut self, origins: &[Option<usize>]) {
        for span in self.all.values_mut().chain(self.retired.values_mut()) {
            span.sums.rearrange(origins);
            span.estimator = Estimator::default();
        }
    }

    /// Forgets the spans that have ended and that nobody will read, and those whose group is gone.
    pub fn expire(
        &mut self,
        keep_exited: Duration,
        now: Moment,
        has_group: impl Fn(GroupId) -> bool,
    ) {
        self.retired.expire(now.instant);
        let is_over = |_: &SpanId, span: &mut Box<Span>| match (span.place, span.ended) {
            (Some(place), Some(ended)) if !span.is_waiting => {
                !span.is_shown || now.instant - ended >= keep_exited || !has_group(place.group)
            }
            _ => false,
        };
        for (_, mut span) in self.all.extract_if(is_over) {
            if span.was_shown
                && span.may_resume
                && let Some(key) = span.series_key()
            {
                span.is_shown = false;
                self.retired.insert(key, span, now.instant);
            }
        }
        self.shown.retain(|_, id| self.all.contains_key(id));
        shrink(&mut self.all);
    }

    /// Gives series to living processes while there is room, and returns how many go without.
    pub fn publish(&mut self, limit: usize, groups: &Groups) -> u64 {
        // In order of their right to a series: the living, those that have one, the oldest.
        let (mut claims, mut withdrawn) = (Vec::new(), Vec::new());
        for (&id, span) in self
            .all
            .iter()
            .filter(|(_, span)| span.is_shown || span.ended.is_none())
        {
            match span
                .place
                .and_then(|place| Some((place.series?, place.group)))
            {
                Some(claimant) => {
                    claims.push((claimant, (span.ended.is_some(), !span.is_shown, id)))
                }
                None => withdrawn.extend(span.is_shown.then_some(id)),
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
            |it: &Span| it.ended.is_none() && it.place.is_some_and(|place| place.series.is_some());
        let left_out = withdrawn
            .iter()
            .filter(|id| is_left_out(&self.all[id]))
            .count();
        withdrawn.into_iter().for_each(|id| self.hide(id));
        admitted.for_each(|id| self.show(id));
        left_out as u64
    }

    pub fn shown(&self) -> impl Iterator<Item = &Span> {
        self.shown.values().map(|id| &*self.all[id])
    }

    fn show(&mut self, id: SpanId) {
        let Some(span) = self.all.get_mut(&id) else {
            return;
        };
        span.is_shown = true;
        span.was_shown = true;
        // An earlier process with this pid and name gives way.
        let replaced = span.series_key().and_then(|key| self.shown.insert(key, id));
        if let Some(earlier) = replaced.and_then(|id| self.all.get_mut(&id)) {
            earlier.is_shown = false;
        }
    }

    fn hide(&mut self, id: SpanId) {
        if let Some(span) = self.all.get_mut(&id).filter(|span| span.is_shown) {
            span.is_shown = false;
            span.series_key().and_then(|key| self.shown.remove(&key));
        }
    }
}
