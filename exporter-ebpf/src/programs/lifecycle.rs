//! Keeps a record of each process, opens an account whenever its names change, and tells user space.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use cpucache_ebpf::{Change, Cpu, Owner, Process, Report, Shared, TextKind};

use crate::kernel::{self, Address, atomic_add, offset};
use crate::maps::{self, DRAFTS, PROCESSES, QUOTA_SLOTS, QUOTAS, layout};
use crate::task::{Current, Scheduled, Task};
use crate::texts::Draft;
use crate::{owners, ring, schedule};

/// A process that renames itself more often must not fill the ring.
const MAX_RENAMES_A_SECOND: u16 = 32;

/// The hooks can interrupt the scan, so each has its own draft and its own serial numbers.
const HOOKS: u32 = 0;
const SCAN: u32 = 1;

#[inline(never)]
pub fn fork(parent: Task, child: Task) -> Option<()> {
    let (key, parent_key) = (child.key(), parent.key());
    if key == parent_key
        || child.is_kernel_thread()
        || !child.has_user_memory()
        || record_of(child).is_some()
    {
        return None;
    }
    let (shared, cpu) = (maps::shared()?, maps::this_cpu()?);
    let process = enter(child, shared, cpu, HOOKS)?;
    if Some(child.css_set()) != parent.leader().map(Task::css_set) {
        draft(HOOKS, process.account)?.send_cgroup(
            TextKind::CGROUP,
            child.css_set().follow(offset!(css_set_unified)),
        );
    } else if maps::process(parent_key).is_some_and(|parent| parent.owner() == Owner::NOBODY) {
        // It looks just like its parent, which is not followed.
        process.redirect(process.account, Owner::NOBODY);
    }
    report(
        Change::FORK,
        child,
        process,
        parent.pid(shared).unwrap_or(0),
        false,
    );
    Some(())
}

#[inline(never)]
pub fn exec(task: Task) -> Option<()> {
    let (shared, cpu) = (maps::shared()?, maps::this_cpu()?);
    let exec_id = task.field(offset!(task_exec_id));
    let process = match record_of(task) {
        Some(process) if process.exec_id == exec_id => return None,
        Some(process) => process,
        // The kernel started it.
        None => enter(task, shared, cpu, HOOKS)?,
    };
    process.exec_id = exec_id;
    process.comm = name_at(task.comm());
    reopen(task, process, cpu);
    let draft = draft(HOOKS, process.account)?;
    if shared.wants_exe != 0 {
        draft.send_exe(task);
    }
    if shared.wants_cmdline != 0 {
        draft.send_cmdline(task);
    }
    report(Change::EXEC, task, process, parent_pid(task, shared), false);
    schedule::reconsider(cpu, task);
    Some(())
}

#[inline(never)]
pub fn rename(task: Task, name: Address) -> Option<()> {
    if task.is_in_exec() {
        return None;
    }
    let (process, comm) = (living_record(task)?, name_at(name));
    if (comm[0], comm[1]) == (process.comm[0], process.comm[1]) {
        return None;
    }
    process.comm = comm;
    let second = (kernel::now() >> 30) as u16;
    let earlier = if second == process.rename_second {
        process.renames
    } else {
        0
    };
    (process.rename_second, process.renames) = (second, earlier.saturating_add(1));
    if earlier == MAX_RENAMES_A_SECOND {
        report(Change::RESTLESS, task, process, 0, false);
    } else if earlier < MAX_RENAMES_A_SECOND {
        let cpu = maps::this_cpu()?;
        reopen(task, process, cpu);
        announce(Change::RENAME, task, process, cpu);
    }
    Some(())
}

#[inline(always)]
pub fn change_cgroup(task: Task, cgroup: Address) -> Option<()> {
    let (process, cpu) = (living_record(task)?, maps::this_cpu()?);
    reopen(task, process, cpu);
    draft(HOOKS, process.account)?.send_cgroup(TextKind::CGROUP, cgroup);
    announce(Change::MOVE, task, process, cpu);
    Some(())
}

/// The record stays, because the process has yet to free its memory and leave its CPU.
#[inline(never)]
pub fn exit(task: Task) -> Option<()> {
    // Further on in its exit, the scheduler forgets when the task came on.
    if let Some(cpu) = maps::this_cpu().filter(|cpu| cpu.process != task.key()) {
        schedule::reconsider(cpu, task);
    }
    let process = (task.live_threads() == 0)
        .then(|| maps::process(task.key()))?
        .filter(|it| it.exited == 0)?;
    process.exited = 1;
    report(Change::EXIT, task, process, 0, false);
    Some(())
}

/// The main thread is freed last.
#[inline(always)]
pub fn free(task: Task) -> Option<()> {
    let key = task.is_main_thread().then(|| task.key())?;
    remove(key, maps::process(key)?)
}

#[inline(always)]
fn remove(key: u64, process: &Process) -> Option<()> {
    let held = maps::value(QUOTAS.get_ptr_mut(process.quota.into()))?;
    owners::void_memos(key, process);
    PROCESSES
        .remove(key)
        .ok()
        .map(|()| atomic_add(held, u64::MAX))
}

/// Reports a process that a scan came by.
#[inline(always)]
pub fn find(task: Task) -> Option<()> {
    if !task.is_main_thread() || task.is_kernel_thread() || task.live_threads() == 0 {
        return None;
    }
    let (shared, cpu) = (maps::shared()?, maps::this_cpu()?);
    let process = match record_of(task) {
        Some(process) => process,
        None => enter(task, shared, cpu, SCAN)?,
    };
    let account = process.account;
    let draft = draft(SCAN, account)?;
    if process.pid == 1 {
        let namespace = task
            .pointer(offset!(task_nsproxy))
            .follow(offset!(nsproxy_cgroup));
        draft.send_cgroups(
            TextKind::CGROUP_ROOT,
            namespace.follow(offset!(cgroup_ns_root)),
        );
    }
    if shared.wants_exe != 0 {
        draft.send_exe(task);
    }
    draft.send_cgroups(TextKind::CGROUP, task.css_set());
    report(
        Change::FOUND,
        task,
        process,
        parent_pid(task, shared),
        false,
    );
    // A hook's report may have overtaken this one.
    if task.live_threads() == 0 {
        report(Change::EXIT, task, process, 0, false);
    } else if maps::process(task.key()).is_some_and(|now| now.account != account) {
        ring::note_loss();
    }
    Some(())
}

/// A record left behind by an earlier process at the same address does not count.
#[inline(always)]
fn record_of(main_thread: Task) -> Option<&'static mut Process> {
    maps::process(main_thread.key())
        .filter(|process| process.start == main_thread.field::<u64>(offset!(task_start)))
}

/// A process's name and cgroup are those of its main thread.
#[inline(always)]
fn living_record(task: Task) -> Option<&'static mut Process> {
    task.is_main_thread()
        .then(|| record_of(task))?
        .filter(|process| process.exited == 0)
}

#[inline(always)]
fn enter(task: Task, shared: &Shared, cpu: &mut Cpu, source: u32) -> Option<&'static mut Process> {
    let (pid, uid) = (task.pid(shared)?, task.uid());
    let quota = if uid == 0 {
        0
    } else {
        uid % (QUOTA_SLOTS - 1) + 1
    };
    let mut process = Process {
        pid,
        account: new_account(cpu, source),
        redirection: 0,
        runs: 0,
        start: task.field(offset!(task_start)),
        exec_id: u64::MAX,
        comm: name_at(task.comm()),
        rename_second: 0,
        quota: quota as u16,
        renames: 0,
        exited: 0,
    };
    process.redirect(process.account, process.account);
    let key = task.key();
    if let Some(left_behind) = maps::process(key).filter(|found| found.start != process.start) {
        remove(key, left_behind);
    }
    // No user may take all the room, whether with living processes or with zombies.
    let held = maps::value(QUOTAS.get_ptr_mut(quota))?;
    if (uid == 0 || *held < layout!(user_quota).into())
        && PROCESSES.insert(&key, &process, BPF_NOEXIST.into()).is_ok()
    {
        atomic_add(held, 1);
    }
    let entered = maps::process(key);
    if entered.is_none() {
        atomic_add(&mut cpu.statistics.overflows, 1);
    }
    entered
}

#[inline(always)]
fn new_account(cpu: &mut Cpu, source: u32) -> Owner {
    let serial = &mut cpu.serials[source as usize];
    *serial += 1;
    Owner::account(cpu.number, *serial * 2 + u64::from(source))
}

#[inline(always)]
fn reopen(task: Task, process: &mut Process, cpu: &mut Cpu) {
    process.account = new_account(cpu, HOOKS);
    process.redirect(process.account, process.account);
    owners::void_memos(task.key(), process);
}

#[inline(always)]
fn parent_pid(task: Task, shared: &Shared) -> u32 {
    task.parent()
        .and_then(|parent| parent.pid(shared))
        .unwrap_or(0)
}

/// Reports a change that the process need not have made itself, nor with its only thread.
#[inline(always)]
fn announce(change: Change, task: Task, process: &Process, cpu: &mut Cpu) {
    let current = Current::get();
    let is_current = task.key() == current.key();
    report(
        change,
        task,
        process,
        0,
        !is_current || task.live_threads() > 1,
    );
    if is_current {
        schedule::reconsider(cpu, current);
    }
}

#[inline(never)]
fn report(change: Change, task: Task, process: &Process, parent: u32, running_elsewhere: bool) {
    ring::send_report(&Report {
        change,
        pid: process.pid,
        parent,
        uid: task.uid(),
        key: task.key(),
        start: process.start,
        account: process.account,
        owner: process.owner(),
        comm: if change == Change::FOUND {
            name_at(task.comm())
        } else {
            process.comm
        },
        running_elsewhere: running_elsewhere.into(),
    });
}

#[inline(always)]
fn draft(source: u32, account: Owner) -> Option<&'static mut Draft> {
    let draft = maps::value(DRAFTS.get_ptr_mut(source))?;
    draft.address(account);
    Some(draft)
}

#[inline(always)]
fn name_at(address: Address) -> [u64; 2] {
    let mut name = [0u64; 2];
    // SAFETY: the size is the buffer's, and the helper checks the address.
    unsafe {
        bpf_probe_read_kernel_str(
            name.as_mut_ptr().cast(),
            size_of_val(&name) as u32,
            address.0 as *const _,
        )
    };
    name
}
