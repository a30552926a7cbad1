//! Follows the tracker's events: which span and group each account's charges go to.

use cpucache_ebpf::Owner;
use foldhash::HashMap;

use super::spans::{Place, SpanId};
use super::{Accounting, Destination, Moment};
use crate::process::{Account, Assignment, Event, ProcessName, WaitId, WaitUpdate};

/// What the accounting keeps of a living process.
pub(super) struct Member {
    /// `None` between two kernel sides.
    pub account: Option<Account>,
    /// Whom the kernel side should charge.
    wanted: Owner,
    /// Whether it should split the charges by thread name.
    by_thread: bool,
    span: Option<SpanId>,
}

/// A living process that counts in the target `other`, for lack of room.
pub(super) struct Overflowed {
    process: ProcessName,
    assignment: Assignment,
    may_change: bool,
}

/// An order for the kernel side: charge `owner` for the process under `key` while it has `account`.
pub struct Redirection {
    pub key: u64,
    pub account: Owner,
    pub owner: Owner,
    pub by_thread: bool,
}

impl Accounting {
    pub fn apply(&mut self, event: Event, now: Moment) {
        match event {
            Event::Reported { pid, account } => self.note_account(pid, account),
            Event::Assigned {
                process,
                assignment,
                wait,
                may_change,
            } => self.assign(process, assignment, wait, may_change, now),
            Event::Exited { pid } => {
                self.overflowed.remove(&pid);
                if let Some(member) = self.members.remove(&pid) {
                    self.end_span(member.span, now);
                    self.close(member.account);
                }
            }
            Event::WaitsUpdated(updates) => self.update_waits(updates, now),
            Event::RulesChanged {
                names,
                per_thread,
                renumbered,
            } => {
                self.threads.configure(per_thread, &renumbered);
                self.groups.configure(&names, &renumbered, self.limits, now);
                self.spans.renumber(&renumbered);
            }
        }
    }

    /// What the kernel side must be told, so that it reads no counter between two processes of one owner.
    pub fn take_redirections(&mut self) -> Vec<Redirection> {
        let order = |pid| {
            let member = self.members.get_mut(&pid)?;
            let account = member
                .account
                .as_mut()
                .filter(|it| (it.owner, it.by_thread) != (member.wanted, member.by_thread))?;
            account.owner = member.wanted;
            account.by_thread = member.by_thread;
            Some(Redirection {
                key: account.key,
                account: account.id,
                owner: account.owner,
                by_thread: account.by_thread,
            })
        };
        std::mem::take(&mut self.misdirected)
            .into_iter()
            .filter_map(order)
            .collect()
    }

    /// Moves living processes out of `other`, in the place of empty targets. Charges not yet posted go with them.
    pub fn admit_overflowed(&mut self, now: Moment) {
        if self.overflowed.is_empty() {
            return;
        }
        let mut empty = self.groups.empty_targets();
        let mut waiting: Vec<_> = self
            .overflowed
            .values()
            .map(|it| (it.process.start, it.process.pid))
            .collect();
        waiting.sort_unstable();
        for (_, pid) in waiting {
            if self
                .groups
                .displace_for(&self.overflowed[&pid].assignment.found, &mut empty, now)
                && let Some(it) = self.overflowed.remove(&pid)
            {
                self.assign(it.process, Some(it.assignment), None, it.may_change, now);
            }
        }
    }

    fn note_account(&mut self, pid: u32, account: Account) {
        let member = self.members.entry(pid).or_insert(Member {
            account: None,
            wanted: account.owner,
            by_thread: account.by_thread,
            span: None,
        });
        member.wanted = account.owner;
        member.by_thread = account.by_thread;
        let earlier = member.account.replace(account);
        self.close(earlier.filter(|earlier| earlier.id != account.id));
    }

    fn assign(
        &mut self,
        process: ProcessName,
        assignment: Option<Assignment>,
        wait: Option<WaitId>,
        may_change: bool,
        now: Moment,
    ) {
        let pid = process.pid;
        let Some(&Member {
            account,
            span: current,
            ..
        }) = self.members.get(&pid)
        else {
            return;
        };
        let place = assignment
            .as_ref()
            .map(|it| self.place(it, wait.is_some(), now));
        let group = place.and_then(|place| self.groups.get(place.group));
        let by_thread = (assignment.as_ref().zip(group))
            .is_some_and(|(it, group)| self.threads.follow(&group.target, it.found.rule));
        let is_overflowed = place.is_some_and(|place| self.groups.is_overflow(place.group));
        match assignment.filter(|_| is_overflowed && wait.is_none()) {
            Some(assignment) => {
                let process = process.clone();
                self.overflowed.insert(
                    pid,
                    Overflowed {
                        process,
                        assignment,
                        may_change,
                    },
                );
            }
            None => drop(self.overflowed.remove(&pid)),
        }
        let span = match (wait, place) {
            (Some(wait), _) => Some(self.wait_in_span(wait, current, process, place, now)),
            (None, Some(place)) => Some(self.continue_span(current, process, place, now)),
            (None, None) => {
                self.leave_span(current, now);
                None
            }
        };
        // A process keeps its own account for as long as its charges may turn out to belong elsewhere.
        let shared_owner = match place {
            _ if may_change || is_overflowed || wait.is_some() => None,
            None => Some(Owner::NOBODY),
            Some(Place { group, series }) => series.is_none().then_some(Owner(group.into())),
        };
        let Some(member) = self.members.get_mut(&pid) else {
            return;
        };
        member.span = span;
        if let Some(account) = account {
            member.wanted = shared_owner.unwrap_or(account.id);
            member.by_thread = by_thread;
            if (member.wanted, by_thread) != (account.owner, account.by_thread) {
                self.misdirected.push(pid);
            }
            let group = span.and_then(|id| Some(self.spans.all.get(&id)?.place?.group));
            self.accounts.insert(
                account.id,
                Destination {
                    pid,
                    span,
                    group,
                    is_closed: false,
                },
            );
        }
    }

    /// A process that waits for its container's name has no series yet.
    fn place(&mut self, assignment: &Assignment, is_waiting: bool, now: Moment) -> Place {
        Place {
            group: self
                .groups
                .place(&assignment.found, assignment.container.clone(), now),
            series: (assignment.per_process && !is_waiting).then_some(assignment.found.rule),
        }
    }

    /// Continues `current` if it has the same name and group, and otherwise ends it for a new span.
    fn continue_span(
        &mut self,
        current: Option<SpanId>,
        process: ProcessName,
        place: Place,
        now: Moment,
    ) -> SpanId {
        if let Some(id) = current
            && let Some(span) = self.spans.all.get_mut(&id)
            && !span.is_waiting
            && span.place.is_some_and(|old| old.group == place.group)
            && span.process == process
        {
            span.place = Some(place);
            return id;
        }
        self.leave_span(current, now);
        self.groups
            .update(place.group, now, |usage| usage.processes += 1);
        self.spans.begin(process, place, now)
    }

    fn wait_in_span(
        &mut self,
        wait: WaitId,
        current: Option<SpanId>,
        process: ProcessName,
        place: Option<Place>,
        now: Moment,
    ) -> SpanId {
        if let Some(&id) = self.waits.get(&wait) {
            return id;
        }
        self.leave_span(current, now);
        if let Some(place) = place {
            self.groups
                .update(place.group, now, |usage| usage.processes += 1);
        }
        let id = self.spans.begin_waiting(process, place, now);
        self.waits.insert(wait, id);
        id
    }

    /// Ends the span of a process that lives on, and so may come back to it.
    fn leave_span(&mut self, id: Option<SpanId>, now: Moment) {
        if let Some(span) = id.and_then(|id| self.spans.all.get_mut(&id)) {
            span.may_resume = true;
        }
        self.end_span(id, now);
    }

    fn end_span(&mut self, id: Option<SpanId>, now: Moment) {
        let Some(span) = id.and_then(|id| self.spans.all.get_mut(&id)) else {
            return;
        };
        span.ended = Some(now.instant);
        if let Some(place) = span.place {
            self.groups
                .update(place.group, now, |usage| usage.processes -= 1);
        }
        self.unsettled.extend(id);
    }

    fn close(&mut self, account: Option<Account>) {
        let Some(Account { id, .. }) = account else {
            return;
        };
        if let Some(destination) = self.accounts.get_mut(&id) {
            destination.is_closed = true;
        }
        self.closed.push(id);
    }

    /// Gives waiting spans their place, with all that they have counted, or drops those that turn out to have none.
    fn update_waits(&mut self, updates: Vec<WaitUpdate>, now: Moment) {
        let mut moved = HashMap::default();
        for WaitUpdate {
            wait,
            assignment,
            is_over,
        } in updates
        {
            let id = if is_over {
                self.waits.remove(&wait)
            } else {
                self.waits.get(&wait).copied()
            };
            let place = assignment.map(|it| self.place(&it, !is_over, now));
            let Some((id, span)) = id.and_then(|id| Some((id, self.spans.all.get_mut(&id)?)))
            else {
                continue;
            };
            let (from, to) = (span.place.map(|it| it.group), place.map(|it| it.group));
            self.groups
                .transfer(from, to, &span.sums, span.ended.is_none(), now);
            span.place = place;
            span.is_waiting = !is_over;
            moved.insert(id, to);
            match place {
                Some(_) => self.unsettled.push(id),
                None => drop(self.spans.all.remove(&id)),
            }
        }
        for destination in self.accounts.values_mut() {
            if let Some(&group) = destination.span.and_then(|id| moved.get(&id)) {
                destination.group = group;
            }
        }
    }
}
