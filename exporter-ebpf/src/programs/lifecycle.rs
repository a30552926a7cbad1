//! Keeps a record of each process, opens an account whenever its names change, and tells user space.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use cpucache_ebpf::{Change, Guarded, Owner, Process, ProcessReport, SharedU64, TextKind};

use crate::kernel::{self, Address, atomic_add, offset};
use crate::maps::{self, Guard, PROCESSES, count_loss, layout};
use crate::owners::YOUNG_RUNS;
use crate::task::{Current, Scheduled, Task};
use crate::texts::Draft;
use crate::{identity, ring, schedule};

/// A process that renames itself more often must not fill the ring.
const MAX_RENAMES_A_SECOND: u64 = 32;
/// Likewise for titles and users. PostgreSQL sets a title for each query, and several while a backend starts.
const MAX_RETITLES_A_SECOND: u64 = 4;
const MAX_RETITLES_WHILE_YOUNG: u64 = 16;
/// Podman's monitor, whose command line has a container's name.
const CONMON: u64 = u64::from_ne_bytes(*b"conmon\0\0");

/// The records in use, by a hash of the user id.
#[map]
static QUOTAS: Array<SharedU64> = Array::with_max_entries(QUOTA_SLOTS, 0);
const QUOTA_SLOTS: u32 = 1022;

/// The hooks can interrupt the scan, so each has its own on every CPU.
#[map]
static SCRATCH: PerCpuArray<Guarded<Scratch>> = PerCpuArray::with_max_entries(2, 0);
const HOOKS: u32 = 0;
const SCAN: u32 = 1;

#[repr(C)]
struct Scratch {
    /// [`HOOKS`] or [`SCAN`].
    user: u64,
    accounts_opened: u64,
    draft: Draft,
}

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
    let mut scratch = scratch(HOOKS)?;
    let process = enter(child, &mut scratch)?;
    let parent_record = maps::process(parent_key);
    if let Some(parent) = parent_record {
        process.title_hash.set(parent.title_hash.get());
    }
    // A child starts in the cgroups of the thread that forked it, or in the one that `clone3` was given.
    if Some(child.css_set()) != parent.leader().map(Task::css_set) {
        scratch
            .draft
            .about(process.account())
            .send_cgroups(TextKind::CGROUP, child.css_set());
    } else if let Some(parent) = parent_record {
        // It looks just like its parent, so it is treated alike until user space knows better.
        process.by_thread.set(parent.by_thread.get());
        if parent.owner() == Owner::NOBODY {
            process.redirect(process.account(), Owner::NOBODY);
        }
    }
    report(
        Change::FORK,
        child,
        process,
        parent.pid().unwrap_or(0),
        false,
    );
    Some(())
}

#[inline(always)]
pub fn exec(task: Task) -> Option<()> {
    report_exec(task)?;
    schedule::reconsider(task, task.comm())
}

#[inline(never)]
fn report_exec(task: Task) -> Option<()> {
    let mut scratch = scratch(HOOKS)?;
    let exec_id = task.field(offset!(task_exec_id));
    let process = match record_of(task) {
        Some(process) if process.exec_id.get() == exec_id => return None,
        Some(process) => process,
        // The kernel started it.
        None => enter(task, &mut scratch)?,
    };
    process.exec_id.set(exec_id);
    process.uid.set(task.uid().into());
    process.set_comm(task.comm().read_name());
    let draft = open_account(process, &mut scratch);
    if maps::config().wants_exe != 0 {
        draft.send_exe(task);
    }
    if maps::config().wants_cmdline != 0 || process.comm()[0] == CONMON {
        process.title_hash.set(identity::title_hash(task.memory()));
        draft.send_cmdline(task.memory());
    }
    report(Change::EXEC, task, process, parent_pid(task), false);
    Some(())
}

/// The task does not have its new name yet.
#[inline(always)]
pub fn rename(task: Task, name: Address) -> Option<()> {
    if task.is_in_exec() {
        return None;
    }
    let has_new_account = report_rename(task, name).is_some();
    let current = Current::get();
    let is_itself = task.address() == current.address();
    let is_split = || maps::process(task.key()).is_some_and(|it| it.by_thread.get() != 0);
    if task.key() == current.key() && (has_new_account || is_split()) {
        schedule::reconsider(current, if is_itself { name } else { current.comm() });
    }
    Some(())
}

/// Returns `Some` if an account was opened.
#[inline(never)]
fn report_rename(task: Task, name: Address) -> Option<()> {
    let (process, comm) = (living_record(task)?, name.read_name());
    if (comm[0], comm[1]) == (process.comm()[0], process.comm()[1]) {
        return None;
    }
    process.set_comm(comm);
    let earlier = changes_this_second(process);
    process.renames.set(earlier + 1);
    if earlier == MAX_RENAMES_A_SECOND {
        report(Change::RENAME_LIMIT, task, process, 0, false);
    }
    if earlier >= MAX_RENAMES_A_SECOND {
        return None;
    }
    open_account(process, &mut *scratch(HOOKS)?);
    announce(Change::RENAME, task, process);
    Some(())
}

/// Opens an account for the current task's new user or title, unless it changes too often. Returns whether it did.
#[inline(always)]
pub fn report_identity(
    current: impl Scheduled,
    process: &Process,
    uid: u64,
    title_hash: u64,
) -> bool {
    let earlier = changes_this_second(process);
    let limit = if process.runs.get() < YOUNG_RUNS {
        MAX_RETITLES_WHILE_YOUNG
    } else {
        MAX_RETITLES_A_SECOND
    };
    let Some(mut scratch) = (earlier < limit).then(|| scratch(HOOKS)).flatten() else {
        return false;
    };
    process.renames.set(earlier + 1);
    process.uid.set(uid);
    let draft = open_account(process, &mut scratch);
    if title_hash != process.title_hash.get() {
        process.title_hash.set(title_hash);
        draft.send_title(current.memory());
    }
    report(Change::IDENTITY, current, process, 0, false);
    true
}

#[inline(always)]
fn changes_this_second(process: &Process) -> u64 {
    let second = kernel::now() >> 30;
    if second != process.rename_second.get() {
        process.rename_second.set(second);
        process.renames.set(0);
    }
    process.renames.get()
}

#[inline(always)]
pub fn change_cgroup(task: Task, cgroup: Address) -> Option<()> {
    let process = living_record(task)?;
    open_account(process, &mut *scratch(HOOKS)?).send_cgroup(TextKind::CGROUP, cgroup);
    announce(Change::MOVE, task, process);
    let current = Current::get();
    (task.key() == current.key()).then(|| schedule::reconsider(current, current.comm()))?
}

/// The record stays, because the process has yet to free its memory and leave its CPU.
#[inline(always)]
pub fn exit(task: Task) -> Option<()> {
    // Further on in its exit, the scheduler forgets when the task came on.
    if schedule::is_unreported(task) {
        schedule::reconsider(task, task.comm());
    }
    if let Some(mut cpu) = maps::this_cpu() {
        identity::check(&mut cpu, task);
    }
    let process = (task.live_threads() == 0)
        .then(|| maps::process(task.key()))?
        .filter(|process| process.exited.get() == 0)?;
    process.exited.set(1);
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
    let held = QUOTAS.get(process.quota.get() as u32)?;
    PROCESSES.remove(key).ok()?;
    // SAFETY: it is an atomic.
    unsafe { atomic_add(held.as_ptr(), u64::MAX) };
    Some(())
}

/// Reports a process that a scan came by.
#[inline(always)]
pub fn find(task: Task) -> Option<()> {
    // A main thread that has exited no longer knows the executable, and the other threads then speak for it.
    let leader = task.leader()?;
    let speaks = task.has_user_memory() && (task.is_main_thread() || !leader.has_user_memory());
    if !speaks || task.is_kernel_thread() || task.live_threads() == 0 {
        return None;
    }
    let mut scratch = scratch(SCAN)?;
    let process = match record_of(leader) {
        Some(process) => process,
        None => enter(leader, &mut scratch)?,
    };
    process.uid.set(leader.uid().into());
    // User space may have missed its title, or have new patterns for it.
    process.title_hash.set(identity::UNKNOWN_TITLE);
    let account = process.account();
    let draft = scratch.draft.about(account);
    if process.pid.get() == 1 {
        let namespace = task
            .pointer(offset!(task_nsproxy))
            .follow(offset!(nsproxy_cgroup));
        draft.send_cgroups(
            TextKind::CGROUP_ROOT,
            namespace.follow(offset!(cgroup_ns_root)),
        );
    }
    if maps::config().wants_exe != 0 {
        draft.send_exe(task);
    }
    draft.send_cgroups(TextKind::CGROUP, task.css_set());
    report(Change::FOUND, leader, process, parent_pid(leader), false);
    // A hook's report may have overtaken this one.
    if task.live_threads() == 0 {
        report(Change::EXIT, task, process, 0, false);
    } else if maps::process(task.key()).is_some_and(|now| now.account() != account) {
        ring::note_loss();
    }
    Some(())
}

/// A record left behind by an earlier process at the same address does not count.
#[inline(always)]
fn record_of(main_thread: Task) -> Option<&'static Process> {
    maps::process(main_thread.key())
        .filter(|process| process.start.get() == main_thread.start_time())
}

/// A process's name and cgroup are those of its main thread.
#[inline(always)]
fn living_record(task: Task) -> Option<&'static Process> {
    task.is_main_thread()
        .then(|| record_of(task))?
        .filter(|process| process.exited.get() == 0)
}

#[inline(always)]
fn enter(task: Task, scratch: &mut Scratch) -> Option<&'static Process> {
    let (pid, uid) = (task.pid()?, task.uid());
    let quota = if uid == 0 {
        0
    } else {
        uid % (QUOTA_SLOTS - 1) + 1
    };
    let process = Process::default();
    process.pid.set(pid.into());
    process.uid.set(uid.into());
    process.start.set(task.start_time());
    process.exec_id.set(u64::MAX);
    process.quota.set(quota.into());
    process.set_comm(task.comm().read_name());
    open_account(&process, scratch);
    let key = task.key();
    if let Some(left_behind) = maps::process(key).filter(|it| it.start.get() != task.start_time()) {
        remove(key, left_behind);
    }
    // No user may take all the room, whether with living processes or with zombies.
    let held = QUOTAS.get(quota)?;
    if (uid == 0 || held.get() < layout!(user_quota).into())
        && PROCESSES.insert(&key, &process, BPF_NOEXIST.into()).is_ok()
    {
        // SAFETY: it is an atomic.
        unsafe { atomic_add(held.as_ptr(), 1) };
    }
    let entered = maps::process(key);
    if entered.is_none() {
        count_loss!(overflows);
    }
    entered
}

#[inline(always)]
fn scratch(user: u32) -> Option<Guard<Scratch>> {
    // SAFETY: the map has a value for each CPU, and this is the only way to it.
    let mut scratch = unsafe { Guard::take(SCRATCH.get_ptr_mut(user)?) }?;
    scratch.user = user.into();
    Some(scratch)
}

/// Returns the draft for the new account's texts.
#[inline(always)]
fn open_account<'a>(process: &Process, scratch: &'a mut Scratch) -> &'a mut Draft {
    scratch.accounts_opened += 1;
    let serial = scratch.accounts_opened * 2 + scratch.user;
    let account = Owner::account(maps::cpu_number(), serial);
    process.by_thread.set(maps::config().wants_threads.into());
    process.open_account(account);
    scratch.draft.about(account)
}

#[inline(always)]
fn parent_pid(task: Task) -> u32 {
    task.parent().and_then(Task::pid).unwrap_or(0)
}

/// Reports a change that the process need not have made itself, nor with its only thread.
#[inline(always)]
fn announce(change: Change, task: Task, process: &Process) {
    let running_elsewhere = task.key() != Current::get().key() || task.live_threads() > 1;
    report(change, task, process, 0, running_elsewhere);
}

#[inline(never)]
fn report(
    change: Change,
    task: impl Scheduled,
    process: &Process,
    parent: u32,
    running_elsewhere: bool,
) {
    ring::send_report(&ProcessReport {
        change,
        pid: process.pid.get() as u32,
        parent,
        uid: process.uid.get() as u32,
        exec_id: task.field(offset!(task_exec_id)),
        key: task.key(),
        start: process.start.get(),
        account: process.account(),
        owner: process.owner(),
        comm: if change == Change::FOUND {
            task.comm().read_name()
        } else {
            process.comm()
        },
        running_elsewhere: running_elsewhere.into(),
        by_thread: process.by_thread.get() as u32,
    });
}
