//! Follows who is on each CPU, and settles the counters when the owner changes.

use core::sync::atomic::{Ordering, compiler_fence};

use cpucache_ebpf::{Admission, Cpu, Flush, Owner, Run};

use crate::task::{Current, Scheduled, Task};
use crate::{counters, kernel, ledger, maps, owners, ring};

/// Between switches, the scheduler's account of a task's time may be this far behind.
const TICK_NS: u64 = 4_000_000;

#[inline(always)]
pub fn switch(outgoing: Task, incoming: Task) -> Option<()> {
    let cpu = maps::this_cpu().filter(|cpu| cpu.excluded == 0)?;
    catch_up(cpu, outgoing, 0);
    cpu.switches += 1;
    let key = incoming.key();
    if key != cpu.process {
        cpu.process = key;
        let (owner, young) = match owners::find(cpu, incoming) {
            // Its leaving may go unreported again, and the next task will need a fresh baseline.
            (Owner::NOBODY, _) if key == cpu.elusive && !incoming.is_kernel_thread() => {
                (Owner::DISCARD, true)
            }
            found => found,
        };
        if owner != cpu.owner {
            hand_over(cpu, owner, young);
        }
    }
    Some(())
}

/// Gives the rest of the current task's turn to its owner, which may be an account that it has just opened.
#[inline(never)]
pub fn reconsider(cpu: &mut Cpu, current: impl Scheduled) {
    if cpu.excluded != 0 {
        return;
    }
    cpu.busy = 1;
    compiler_fence(Ordering::SeqCst);
    catch_up(cpu, current, TICK_NS);
    let (owner, young) = owners::find(cpu, current);
    if owner != cpu.owner {
        hand_over(cpu, owner, young);
    }
    compiler_fence(Ordering::SeqCst);
    cpu.busy = 0;
}

#[inline(always)]
pub fn flush(order: Flush) -> u32 {
    let (Some(cpu), Some(here)) = (maps::cpu(order.cpu as u32), maps::this_cpu()) else {
        return 0;
    };
    if cpu.busy != 0 {
        return Flush::BUSY;
    }
    owners::forget(cpu);
    let (mut owner, mut young) = (Owner::NOBODY, false);
    if cpu.number == here.number {
        let current = Current::get();
        catch_up(cpu, current, TICK_NS);
        (owner, young) = owners::find(cpu, current);
    } else {
        // It is offline, and its counters are gone.
        (cpu.run.counted, cpu.process) = (0, 0);
    }
    let now = kernel::now();
    pass_time(cpu, owner, now);
    (cpu.lit, cpu.wiring) = (order.lit as u32, order.wiring);
    plan(cpu, now);
    next_run(cpu, now, young);
    ledger::write_all_back(cpu);
    (cpu.side, cpu.ledger_entries) = (order.side as u32, 0);
    0
}

#[inline(always)]
fn hand_over(cpu: &mut Cpu, owner: Owner, young: bool) {
    if !owner.is_charged() && !cpu.run.owner.is_charged() {
        cpu.owner = owner;
        return;
    }
    let now = kernel::now();
    pass_time(cpu, owner, now);
    if owner != Owner::IDLE && owner != cpu.run.owner {
        if cpu.budget.is_due(now) {
            plan(cpu, now);
        }
        next_run(cpu, now, young);
    }
}

/// Adds the time and switches of the owner that is leaving to its run.
#[inline(always)]
fn pass_time(cpu: &mut Cpu, owner: Owner, now: u64) {
    if cpu.owner.is_charged() {
        cpu.run.cpu_ns += now.saturating_sub(cpu.since);
        cpu.run.switches += cpu.switches;
    }
    (cpu.owner, cpu.since, cpu.switches) = (owner, now, 0);
}

#[inline(never)]
fn plan(cpu: &mut Cpu, now: u64) {
    let was_skipping = cpu.budget.is_skipping();
    cpu.budget
        .plan(now, maps::shared().map_or(0, |shared| shared.budget));
    // An uncounted run can last for ever once the storm is over. User space ends it by flushing.
    if cpu.budget.is_skipping() && !was_skipping {
        ring::ask_for_collection();
    }
}

/// Charges the run that has ended, and starts one for `cpu.owner`.
#[inline(always)]
fn next_run(cpu: &mut Cpu, now: u64, young: bool) {
    let Admission { weight, counted } = if cpu.owner.is_charged() {
        cpu.budget.admit(now, young)
    } else {
        Admission {
            weight: 1,
            counted: false,
        }
    };
    let counted = counted && cpu.lit != 0;
    let charge = charge_time(cpu);
    let mut reading_ns = 0;
    if counted || cpu.run.counted != 0 {
        counters::read(cpu, charge.filter(|_| cpu.run.counted != 0));
        reading_ns = kernel::now().wrapping_sub(now);
        cpu.budget.spend(reading_ns);
        cpu.statistics.reads += 1;
        cpu.statistics.reading_ns += reading_ns;
    } else if weight | cpu.run.weight > 1 {
        cpu.statistics.skipped_reads += 1;
    }
    cpu.run = Run {
        owner: cpu.owner,
        cpu_ns: 0,
        switches: 0,
        reading_ns,
        weight,
        counted: counted.into(),
    };
}

#[inline(always)]
fn charge_time(cpu: &mut Cpu) -> Option<&'static mut cpucache_ebpf::Charge> {
    if !cpu.run.owner.is_charged() {
        return None;
    }
    let charge = ledger::charge_for_run(cpu)?;
    cpu.run.reading_ns = cpu.run.reading_ns.min(cpu.run.cpu_ns);
    charge.cpu_ns += cpu.run.cpu_ns;
    charge.reading_ns += cpu.run.reading_ns;
    charge.switches += cpu.run.switches;
    Some(charge)
}

/// The kernel does not report every switch, so the running task may not be the one that was last seen to come on.
#[inline(always)]
fn catch_up(cpu: &mut Cpu, running: impl Scheduled, lag_ns: u64) {
    let key = running.key();
    if key != cpu.process {
        cpu.statistics.missed_switches += u64::from(cpu.process != 0);
        (cpu.elusive, cpu.process) = (cpu.process, key);
        let (owner, _) = owners::find(cpu, running);
        adopt(cpu, owner, running.slice_ns() + lag_ns);
    }
}

/// Makes up for a switch to `owner` that took place `slice_ns` ago.
#[inline(never)]
fn adopt(cpu: &mut Cpu, owner: Owner, slice_ns: u64) {
    let now = kernel::now();
    let arrival = now.saturating_sub(slice_ns).max(cpu.since);
    cpu.switches += 1;
    pass_time(cpu, owner, arrival);
    if owner == Owner::IDLE || owner == cpu.run.owner {
        return;
    }
    // The counters hold the events of both. They go to the one that ran longer, and a slice that is left without
    // any is estimated like every other uncounted one.
    let slice_ns = now.wrapping_sub(arrival);
    if cpu.run.counted != 0 && cpu.run.cpu_ns < slice_ns {
        charge_time(cpu);
        cpu.run = Run {
            owner,
            cpu_ns: 0,
            switches: 0,
            reading_ns: 0,
            ..cpu.run
        };
    } else {
        next_run(cpu, now, false);
        cpu.since = now;
        if let Some(charge) = owner
            .is_charged()
            .then(|| ledger::charge_for_run(cpu))
            .flatten()
        {
            charge.cpu_ns += slice_ns;
        }
    }
}
