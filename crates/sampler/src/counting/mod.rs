//! Turns the kernel side's charges into the totals of processes, containers and targets.

pub mod counters;
mod estimate;
mod groups;
mod shares;
mod stints;
mod tally;

use std::collections::VecDeque;
use std::hash::Hash;
use std::time::{Duration, Instant, SystemTime};

use cpucache_ebpf::{Charge, Owner};
use foldhash::HashMap;

pub use estimate::SlotState;
use estimate::{Estimator, Patience};
pub use groups::{GroupId, Groups};
use stints::Stints;
pub use stints::{Place, StintId, Subject};
pub use tally::Columns;
use tally::Tally;

use crate::{ProcessRow, Rule, Snapshot};

/// A closed account can still be charged: a process frees its memory after its exit is reported.
const LINGER: Duration = Duration::from_secs(10);
/// A process younger than this may turn out brief.
const BRIEF: Duration = Duration::from_secs(1);

/// Now, on both clocks. The wall clock is only ever shown, never subtracted.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub instant: Instant,
    pub wall: SystemTime,
}

impl Moment {
    pub fn now() -> Self {
        Self {
            instant: Instant::now(),
            wall: SystemTime::now(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_processes: usize,
    pub max_targets: usize,
    pub keep_exited: Duration,
}

/// Where an account's charges go: to its stint while that is kept, and after that to its group.
#[derive(Clone, Copy, Default)]
struct Destination {
    stint: Option<StintId>,
    group: Option<GroupId>,
    /// A scan that is overtaken by a hook can close an account, and the next one open it again.
    is_closed: bool,
}

#[derive(Default)]
pub struct Books {
    pub groups: Groups,
    stints: Stints,
    accounts: HashMap<Owner, Destination>,
    /// Accounts that were closed since the last collection, and earlier ones with the collection after their close.
    closed: Vec<Owner>,
    lingering: VecDeque<(Instant, Owner)>,
    /// Stints that were charged or have ended since the last collection.
    unsettled: Vec<StintId>,
    unattributed: Tally,
    unattributed_estimator: Estimator,
    limits: Limits,
}

impl Books {
    /// `renumbered` has the new index of each old rule.
    pub fn configure(
        &mut self,
        rules: &[Rule],
        renumbered: &[Option<usize>],
        limits: Limits,
        now: Moment,
    ) {
        self.limits = limits;
        self.groups.configure(rules, renumbered, limits, now);
        for place in self
            .stints
            .all
            .values_mut()
            .filter_map(|stint| stint.place.as_mut())
        {
            place.series = place.series.and_then(|rule| renumbered[rule]);
        }
    }

    /// The counters changed, and with them the kernel side. `origins` has the old index of each new column.
    pub fn restart(&mut self, origins: &[Option<usize>]) {
        self.groups.rearrange(origins);
        self.unattributed.rearrange(origins);
        for stint in self.stints.all.values_mut() {
            stint.tally.rearrange(origins);
            stint.estimator = Estimator::default();
        }
        (
            self.accounts,
            self.closed,
            self.lingering,
            self.unattributed_estimator,
        ) = Default::default();
    }

    /// Continues the stint `current` if it is the same subject in the same group, and otherwise ends it for a new one.
    pub fn carry_on(
        &mut self,
        current: Option<StintId>,
        subject: Subject,
        place: Option<Place>,
        now: Moment,
    ) -> StintId {
        if let Some((id, stint)) = current.and_then(|id| Some((id, self.stints.all.get_mut(&id)?)))
            && let (Some(old), Some(new)) = (stint.place, place)
            && (old.group, &stint.subject) == (new.group, &subject)
        {
            stint.place = place;
            return id;
        }
        self.end(current, now);
        if let Some(place) = place {
            self.groups
                .update(place.group, now, |life| life.processes += 1);
        }
        self.stints.begin(subject, place, now)
    }

    pub fn end(&mut self, id: Option<StintId>, now: Moment) {
        let Some(stint) = id.and_then(|id| self.stints.all.get_mut(&id)) else {
            return;
        };
        stint.ended = Some(now.instant);
        if let Some(place) = stint.place {
            self.groups
                .update(place.group, now, |life| life.processes -= 1);
        }
        self.unsettled.extend(id);
    }

    /// Gives stints that were held back their place, or drops those that turn out to have none.
    pub fn release(&mut self, places: &HashMap<StintId, Option<Place>>, now: Moment) {
        for (id, place) in places {
            match (self.stints.all.get_mut(id), place) {
                (Some(stint), Some(place)) => {
                    stint.place = Some(*place);
                    self.groups.update(place.group, now, |life| {
                        life.tally.add(&stint.tally);
                        life.processes += u64::from(stint.ended.is_none());
                    });
                    self.unsettled.push(*id);
                }
                _ => drop(self.stints.all.remove(id)),
            }
        }
        for destination in self.accounts.values_mut() {
            if let Some(place) = destination.stint.and_then(|id| places.get(&id)) {
                destination.group = place.map(|place| place.group);
            }
        }
    }

    /// Sends an account's charges to a stint, or nowhere.
    pub fn open(&mut self, account: Owner, stint: Option<StintId>) {
        let group = stint.and_then(|id| Some(self.stints.all.get(&id)?.place?.group));
        self.accounts.insert(
            account,
            Destination {
                stint,
                group,
                is_closed: false,
            },
        );
    }

    pub fn close(&mut self, account: Owner) {
        self.accounts
            .entry(account)
            .and_modify(|destination| destination.is_closed = true);
        self.closed.push(account);
    }

    /// Accounts that were closed since the last collection.
    pub fn backlog(&self) -> usize {
        self.closed.len()
    }

    /// Whether `owner` is an account whose report never came.
    pub fn is_unreported(&self, owner: Owner) -> bool {
        owner != Owner::UNKNOWN && self.destination(owner).is_none()
    }

    fn destination(&self, owner: Owner) -> Option<Destination> {
        match GroupId::try_from(owner.0) {
            Ok(group) => (group >= Owner::FIRST_GROUP).then_some(Destination {
                group: Some(group),
                ..Destination::default()
            }),
            Err(_) => self.accounts.get(&owner).copied(),
        }
    }

    pub fn post(
        &mut self,
        owner: Owner,
        weight: u32,
        charge: &Charge,
        columns: &Columns,
        now: Moment,
    ) {
        let Some(destination) = self.destination(owner) else {
            self.unattributed.add_charge(charge, columns);
            self.unattributed_estimator
                .absorb(weight, charge, &columns.slots);
            return;
        };
        if let Some(stint) = destination
            .stint
            .and_then(|id| self.stints.all.get_mut(&id))
        {
            stint.tally.add_charge(charge, columns);
            stint.estimator.absorb(weight, charge, &columns.slots);
            self.unsettled.extend(destination.stint);
        } else if let Some(estimator) = destination.group.and_then(|id| self.groups.estimator(id)) {
            estimator.absorb(weight, charge, &columns.slots);
        }
        if let Some(group) = destination.group {
            self.groups
                .update(group, now, |life| life.tally.add_charge(charge, columns));
        }
    }

    /// Ends a collection: prices uncounted time, and forgets what is over.
    pub fn settle(&mut self, columns: &Columns, now: Moment) {
        for id in std::mem::take(&mut self.unsettled) {
            let Some(stint) = self.stints.all.get_mut(&id) else {
                continue;
            };
            let group = stint.place.map(|place| place.group);
            let is_lasting = stint.ended.is_none() && now.instant - stint.began.instant > BRIEF;
            stint.estimator.settle(
                if is_lasting {
                    Patience::Lasting
                } else {
                    Patience::Brief
                },
                |slot, events| {
                    stint.tally.add_estimate(slot, events, columns);
                    if let Some(group) = group {
                        self.groups.update(group, now, |life| {
                            life.tally.add_estimate(slot, events, columns)
                        });
                    }
                },
            );
            match group.and_then(|id| self.groups.estimator(id)) {
                Some(pool) if stint.ended.is_some() => {
                    pool.inherit(std::mem::take(&mut stint.estimator))
                }
                Some(pool) => pool.borrow_rates(&stint.estimator),
                None => {}
            }
        }
        self.groups.settle(Patience::Brief, columns);
        self.groups.expire(now);
        self.stints.expire(self.limits.keep_exited, now, |group| {
            self.groups.get(group).is_some()
        });
        while let Some((_, account)) = self
            .lingering
            .pop_front_if(|(since, _)| now.instant - *since > LINGER)
        {
            if self
                .accounts
                .get(&account)
                .is_some_and(|destination| destination.is_closed)
            {
                self.accounts.remove(&account);
            }
        }
        self.lingering.extend(
            std::mem::take(&mut self.closed)
                .into_iter()
                .map(|account| (now.instant, account)),
        );
        self.lingering.shrink_to(self.lingering.len() * 4);
        shrink(&mut self.accounts);
    }

    /// Fills in a snapshot's rows.
    pub fn publish(&mut self, snapshot: &mut Snapshot, columns: &Columns, now: Moment) {
        self.groups.settle(Patience::None, columns);
        let unattributed = &mut self.unattributed;
        self.unattributed_estimator
            .settle(Patience::None, |slot, events| {
                unattributed.add_estimate(slot, events, columns)
            });
        snapshot.health.processes_over_limit =
            self.stints.publish(self.limits.max_processes, &self.groups);
        snapshot.health.processes_in_other = self.groups.processes_in_other();
        snapshot.unattributed = self.unattributed.totals(columns);
        snapshot.targets = self.groups.target_rows(columns);
        snapshot.containers = self.groups.container_rows(columns, now);
        snapshot
            .processes
            .extend(self.stints.shown().filter_map(|stint| {
                let group = self.groups.get(stint.place?.group)?;
                Some(ProcessRow {
                    target: group.target.clone(),
                    pid: stint.subject.pid,
                    comm: stint.subject.comm.clone(),
                    container: group.container.clone(),
                    since: stint.began.wall,
                    alive: stint.ended.is_none(),
                    totals: stint.tally.totals(columns),
                })
            }));
    }
}

/// Gives back the room that a burst took.
pub fn shrink<K: Eq + Hash, V>(map: &mut HashMap<K, V>) {
    if map.capacity() > 8 * map.len() + 1024 {
        map.shrink_to(2 * map.len());
    }
}
