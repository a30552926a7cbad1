//! Notices what no tracepoint reports: a process that rewrites its title or changes its user.
//!
//! While a rule looks at either, a process with an account of its own is compared with its record whenever it leaves
//! a CPU, is flushed or exits. The run in which it changed goes to its new account.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use cpucache_ebpf::{Cpu, Process};

use crate::kernel::{Address, offset, opaque};
use crate::task::Scheduled;
use crate::{lifecycle, maps};

/// A change past this many words of the command line is not noticed.
const TITLE_WORDS: usize = 16;
/// Never a hash, so that the next comparison reports the command line.
pub const UNKNOWN_TITLE: u64 = 0;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

#[inline(always)]
pub fn check(cpu: &mut Cpu, current: impl Scheduled) {
    let config = maps::config();
    if config.wants_cmdline | config.wants_user != 0 && cpu.owner.is_account() {
        move_run_if_changed(cpu, current);
    }
}

#[inline(never)]
fn move_run_if_changed(cpu: &mut Cpu, current: impl Scheduled) {
    // In the middle of an exec, the arguments are not in place yet.
    let Some(process) = maps::process(current.key()).filter(|process| {
        process.account() == cpu.owner && process.exited.get() == 0 && !current.is_in_exec()
    }) else {
        return;
    };
    let (uid, title) = (
        current_uid(current, process),
        current_title(current, process),
    );
    if (uid != process.uid.get() || title != process.title_hash.get())
        && lifecycle::report_identity(current, process, uid, title)
    {
        cpu.owner = process.account();
        cpu.run.owner = cpu.owner;
    }
}

/// The main thread's, since a file server's other threads take turns at being its clients.
#[inline(always)]
fn current_uid(current: impl Scheduled, process: &Process) -> u64 {
    if maps::config().wants_user == 0 {
        return process.uid.get();
    }
    let leader = Address(current.address()).follow(offset!(task_leader));
    leader
        .follow(offset!(task_cred))
        .read::<u32>(offset!(cred_euid))
        .into()
}

#[inline(always)]
fn current_title(current: impl Scheduled, process: &Process) -> u64 {
    let memory = current.memory();
    if maps::config().wants_cmdline == 0 || memory.0 == 0 {
        return process.title_hash.get();
    }
    match title_hash(memory) {
        // The page is swapped out, so nothing has been written there lately.
        UNKNOWN_TITLE => process.title_hash.get(),
        hash => hash,
    }
}

/// Hashes the start of the current task's command line. A long title runs on into the environment.
#[inline(never)]
pub fn title_hash(memory: Address) -> u64 {
    let start: u64 = memory.read(offset!(mm_arg_start));
    let mut end: u64 = memory.read(offset!(mm_arg_end));
    if end == memory.read::<u64>(offset!(mm_env_start)) {
        end = memory.read(offset!(mm_env_end));
    }
    let mut words = [0u64; TITLE_WORDS];
    let length = opaque(end.wrapping_sub(start)).min(size_of_val(&words) as u64);
    // SAFETY: the length fits the buffer, and the helper checks the address.
    if unsafe { bpf_probe_read_user(words.as_mut_ptr().cast(), length as u32, start as *const _) }
        != 0
    {
        return UNKNOWN_TITLE;
    }
    let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(FNV_PRIME).rotate_left(29);
    words.iter().fold(0, mix) | 1
}
