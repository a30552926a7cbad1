//! Follows who is on each CPU, and ends a run when the owner changes.

use cpucache_ebpf::{Cpu, Flush, Name, NextRun, Owner, Read, Run, Usage};

use crate::kernel::{self, Address};
use crate::maps::{self, layout};
use crate::task::{Current, Scheduled, Task};
use crate::{counters, identity, ledger, owners, threads};

/// Between switches, the scheduler's account of a task's time may be this far behind.
const TICK_NS: u64 = 4_000_000;
const NO_NAME: Name = [0; 2];

#[inline(always)]
pub fn switch(outgoing: Task, incoming: Task) -> Option<()> {
    let cpu = &mut *maps::this_cpu()?;
    identity::check(cpu, outgoing);
    catch_up(cpu, outgoing, true);
    if cpu.owner.is_charged() {
        cpu.run.usage.switches += 1;
    }
    note_contention(cpu, outgoing);
    let mut next = (cpu.owner, false);
    if incoming.key() != cpu.process {
        next = owners::enter(cpu, incoming);
        // Its leaving may go unreported again, and the next task will need a fresh baseline.
        if next.0 == Owner::NOBODY
            && cpu.process == cpu.left_unreported
            && cpu.in_kernel_thread == 0
        {
            next = (Owner::DISCARD, true);
            // No thread record made now may hold once the process is followed.
            cpu.generation = u64::MAX;
        }
    }
    if next.0 != cpu.owner || cpu.by_thread != 0 {
        hand_over(cpu, next.0, next.1, incoming.comm());
    }
    if cpu.owner.is_charged() {
        threads::arrive(cpu, incoming, incoming.switches() == 0);
    }
    Some(())
}

/// Gives the rest of the current task's time to its owner, which may be an account that it has just opened. `name` is
/// where the thread's name is.
#[inline(never)]
pub fn reconsider(current: impl Scheduled, name: Address) -> Option<()> {
    let cpu = &mut *maps::this_cpu()?;
    catch_up(cpu, current, false);
    let (owner, is_young) = owners::enter(cpu, current);
    if owner != cpu.owner || cpu.by_thread != 0 {
        hand_over(cpu, owner, is_young, name);
    }
    threads::arrive(cpu, current, false);
    Some(())
}

/// Whether the kernel has failed to report the switch to the current task.
#[inline(always)]
pub fn is_unreported(current: Task) -> bool {
    maps::this_cpu().is_some_and(|cpu| cpu.process != current.key())
}

#[inline(always)]
pub fn flush(mut order: Flush) -> u32 {
    // SAFETY: user space runs this on the CPU that it names, unless that is offline.
    let Some(mut cpu) = (unsafe { maps::cpu(order.cpu as u32) }) else {
        return Flush::AGAIN;
    };
    let cpu = &mut *cpu;
    let current = Current::get();
    let (mut owner, mut is_young) = (Owner::NOBODY, false);
    if cpu.number == maps::cpu_number() {
        identity::check(cpu, current);
        catch_up(cpu, current, false);
        note_contention(cpu, current);
        (owner, is_young) = owners::enter(cpu, current);
        threads::arrive(cpu, current, false);
    } else {
        // It is offline, and its counters are gone.
        cpu.flags.off = u64::MAX;
        order.flags.off = u64::MAX;
        cpu.process = 0;
        cpu.by_thread = 0;
        cpu.in_kernel_thread = 1;
    }
    pass_time(cpu, owner, kernel::now());
    next_run(cpu, is_young);
    cpu.run.thread = thread_name(cpu, current.comm());
    let (old, new) = (cpu.flags, order.flags);
    if (old.off ^ new.off) | (old.untimed ^ new.untimed) != 0 {
        cpu.flags = new;
        counters::take_baselines(cpu, 0, 0);
        cpu.budget.spend(kernel::now().wrapping_sub(cpu.since));
    }
    cpu.flags.foreign = new.foreign;
    if cpu.side != order.side as u32 {
        if !ledger::write_all_back(cpu, order.is_last_try) {
            return Flush::AGAIN;
        }
        cpu.side = order.side as u32;
        cpu.ledger_entries = 0;
    }
    0
}

#[inline(always)]
fn note_contention(cpu: &mut Cpu, task: impl Scheduled) {
    if layout!(counters) != 0 && task.waits_for_pmu() {
        cpu.statistics.waiting_tasks += 1;
    }
}

#[inline(always)]
fn thread_name(cpu: &Cpu, name: Address) -> Name {
    if cpu.by_thread == 0 {
        NO_NAME
    } else {
        name.read_name()
    }
}

/// Lets time pass for `owner` from now on, and starts a run unless the current one can go on.
#[inline(always)]
fn hand_over(cpu: &mut Cpu, mut owner: Owner, is_young: bool, name: Address) {
    if !owner.is_charged() && !cpu.run.owner.is_charged() {
        cpu.owner = owner;
        return;
    }
    let now = kernel::now();
    if owner == Owner::IDLE && now < cpu.multiplexed_until {
        owner = Owner::NOBODY;
    }
    pass_time(cpu, owner, now);
    if owner == Owner::IDLE {
        return;
    }
    let thread = thread_name(cpu, name);
    if owner != cpu.run.owner || thread[0] != cpu.run.thread[0] || thread[1] != cpu.run.thread[1] {
        next_run(cpu, is_young);
        cpu.run.thread = thread;
    }
}

/// Adds the time of the owner that is leaving to its run. A run of nobody's includes idle time.
#[inline(always)]
fn pass_time(cpu: &mut Cpu, owner: Owner, now: u64) {
    if cpu.owner != Owner::IDLE || !cpu.run.owner.is_charged() {
        cpu.run.usage.cpu_ns += now.saturating_sub(cpu.since);
    }
    cpu.owner = owner;
    cpu.since = now;
}

#[inline(never)]
fn plan(cpu: &mut Cpu) {
    cpu.budget.plan(cpu.since, maps::config().budget);
}

/// Charges the run that ended at `cpu.since`, and starts one for `cpu.owner`.
#[inline(always)]
fn next_run(cpu: &mut Cpu, is_young: bool) {
    let usage = &mut cpu.run.usage;
    usage.reading_ns = usage.reading_ns.min(usage.cpu_ns);
    let (mut read, mut weight, mut skipped_runs) = (Read::No, 1, 0);
    if layout!(counters) != 0 {
        if cpu.budget.is_due(cpu.since) {
            plan(cpu);
        }
        let next = NextRun {
            is_young,
            owner_hash: ledger::hash(cpu, cpu.owner.0),
        };
        let length_ns = cpu.run.usage.span_ns(false);
        let boundary = cpu.budget.switch(cpu.since, length_ns, next);
        read = boundary.read;
        weight = boundary.weight;
        skipped_runs = kernel::opaque(boundary.skipped_runs.into());
        cpu.statistics.skipped_reads += u64::from(read == Read::No && cpu.budget.is_skipping());
    }
    if cpu.run.owner.is_charged() {
        // SAFETY: reading the counters does not touch the ledger.
        unsafe {
            ledger::charge_run(cpu, weight, |cpu, counts| {
                if read == Read::Charge {
                    counters::charge(cpu, counts, weight.into(), skipped_runs);
                }
            });
        }
    }
    if read == Read::Baseline || (read == Read::Charge && !cpu.run.owner.is_charged()) {
        let weight = if read == Read::Charge { weight } else { 0 };
        counters::take_baselines(cpu, kernel::opaque(weight.into()), skipped_runs);
    }
    begin_run(cpu);
    if read != Read::No {
        let reading_ns = kernel::now().wrapping_sub(cpu.since);
        cpu.run.usage.reading_ns = reading_ns;
        cpu.budget.spend(reading_ns);
        cpu.statistics.reads += 1;
        cpu.statistics.reading_ns += reading_ns;
    }
}

#[inline(always)]
fn begin_run(cpu: &mut Cpu) {
    let run = Run {
        owner: cpu.owner,
        thread: NO_NAME,
        usage: Usage::default(),
    };
    // SAFETY: it is a reference. A plain store would become a `memset` that goes byte by byte.
    unsafe { (&raw mut cpu.run).write_volatile(run) };
}

/// Brings the current run up to date with the running thread's own counts.
#[inline(always)]
fn catch_up(cpu: &mut Cpu, running: impl Scheduled, is_leaving: bool) {
    // The kernel does not report every switch, so the running task may not be the one that was last seen to come on.
    if running.key() != cpu.process {
        cpu.statistics.missed_switches += u64::from(cpu.process != 0);
        cpu.left_unreported = cpu.process;
        let (owner, _) = owners::enter(cpu, running);
        let lag_ns = if is_leaving { 0 } else { TICK_NS };
        adopt(cpu, owner, running.slice_ns() + lag_ns);
        if owner.is_charged() {
            cpu.run.thread = thread_name(cpu, running.comm());
        }
        // The scheduler has already counted the switch of a thread that is leaving.
        threads::arrive(cpu, running, running.switches() == is_leaving.into());
    }
    if cpu.owner.is_charged() {
        threads::charge(cpu, running, is_leaving);
    }
}

/// Makes up for a switch to `owner` that took place `slice_ns` ago.
#[inline(always)]
fn adopt(cpu: &mut Cpu, owner: Owner, slice_ns: u64) {
    let now = kernel::now();
    let arrival = now.saturating_sub(slice_ns).max(cpu.since);
    cpu.run.usage.switches += u64::from(cpu.owner.is_charged());
    pass_time(cpu, owner, arrival);
    if owner == Owner::IDLE || owner == cpu.run.owner {
        return;
    }
    // The counters hold the events of both. They go to the one that ran longer, and the other's time is estimated
    // like all uncounted time.
    let slice_ns = now.wrapping_sub(arrival);
    let takes_events = cpu.run.owner.is_charged() && cpu.run.usage.cpu_ns < slice_ns;
    if !takes_events {
        cpu.since = now;
        next_run(cpu, false);
        cpu.run.usage.cpu_ns = slice_ns;
    }
    if cpu.run.owner.is_charged() {
        cpu.run.usage.reading_ns = 0;
        // SAFETY: nothing is done with the counts.
        unsafe { ledger::charge_run(cpu, 1, |_, _| {}) };
    }
    begin_run(cpu);
}
