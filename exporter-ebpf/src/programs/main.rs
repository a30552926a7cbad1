//! The eBPF programs. `scripts/build-ebpf` compiles them into `programs.o`.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a copy would go on a stack of 512 bytes"
)]

mod counters;
mod identity;
mod kernel;
mod ledger;
mod lifecycle;
mod maps;
mod owners;
mod ring;
mod schedule;
mod task;
mod texts;
mod threads;

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use cpucache_ebpf::{CounterFlags, Flush, Owner};

use crate::kernel::{Address, Typed, without_preemption};
use crate::task::{Current, Task};

fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    // SAFETY: the verifier refuses an index past the program's arguments.
    unsafe { context.as_ptr().cast::<u64>().add(index).read_volatile() }
}

fn task(context: &impl EbpfContext, index: usize) -> Task {
    Task(Typed(argument(context, index)))
}

fn address(context: &impl EbpfContext, index: usize) -> Address {
    Typed(argument(context, index)).address()
}

#[btf_tracepoint(function = "sched_switch")]
fn on_switch(context: BtfTracePointContext) -> u32 {
    schedule::switch(task(&context, 1), task(&context, 2));
    0
}

/// Since Linux 7.0 a task can be preempted inside a hook, and the kernel skips that program on that CPU until the
/// task is back. So these hooks come in pairs, and the second does whatever the first has not.
macro_rules! hook_pair {
    ($first:ident, $second:ident, $tracepoint:literal, |$context:ident| $body:expr) => {
        hook_pair!($first, $tracepoint, |$context| $body);
        hook_pair!($second, $tracepoint, |$context| $body);
    };
    ($name:ident, $tracepoint:literal, |$context:ident| $body:expr) => {
        #[btf_tracepoint(function = $tracepoint)]
        fn $name($context: BtfTracePointContext) -> u32 {
            without_preemption(|| $body);
            0
        }
    };
}

hook_pair!(on_fork, on_fork_2, "sched_process_fork", |it| {
    lifecycle::fork(task(&it, 0), task(&it, 1))
});
hook_pair!(on_exec, on_exec_2, "sched_process_exec", |it| {
    lifecycle::exec(task(&it, 0))
});
hook_pair!(on_exit, on_exit_2, "sched_process_exit", |it| {
    lifecycle::exit(task(&it, 0))
});
hook_pair!(on_rename, on_rename_2, "task_rename", |it| {
    lifecycle::rename(task(&it, 0), address(&it, 1))
});

/// This tracepoint fires with interrupts off.
#[btf_tracepoint(function = "cgroup_attach_task")]
fn on_move(context: BtfTracePointContext) -> u32 {
    lifecycle::change_cgroup(task(&context, 2), address(&context, 0));
    0
}

#[btf_tracepoint(function = "sched_process_free")]
fn on_free(context: BtfTracePointContext) -> u32 {
    threads::forget(task(&context, 0));
    lifecycle::free(task(&context, 0));
    0
}

/// Never attached: user space runs it on each CPU before it reads the ledger. aya's macro would drop its answer.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn flush(context: *mut core::ffi::c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    let word = |index| argument(&context, index);
    schedule::flush(Flush {
        cpu: word(0),
        side: word(1),
        flags: CounterFlags {
            foreign: word(2),
            untimed: word(3),
            off: word(4),
            scaled_by: [word(5), word(6)],
        },
        is_last_try: word(7),
    })
}

/// Never attached: user space runs it to have an account's counts go to a group or to nobody, and split by thread
/// name or not.
#[raw_tracepoint]
fn redirect(context: RawTracePointContext) -> u32 {
    let word = |index| argument(&context, index);
    let account = Owner(word(1));
    if let Some(process) = maps::process(word(0)).filter(|process| process.account() == account) {
        process.by_thread.set(word(3));
        process.redirect(account, Owner(word(2)));
    }
    0
}

/// Never attached: user space runs it once, so that pids can be given as it sees them.
#[raw_tracepoint]
fn note_pid_namespace(_context: RawTracePointContext) -> u32 {
    let _ = maps::PID_NAMESPACE.set(0, Current::get().pid_namespace(), 0);
    0
}

/// The kernel's `bpf_iter__task`.
#[repr(C)]
struct IteratorContext {
    meta: *const *mut aya_ebpf::bindings::seq_file,
    task: u64,
}

/// Reports every process. It writes a byte for each, so user space sets the pace by how much it reads.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn scan(context: &IteratorContext) -> u32 {
    if context.task != 0 && lifecycle::find(Task(Typed(context.task))).is_some() {
        let mut byte = 1u8;
        // SAFETY: `seq` is the first field of `bpf_iter_meta`, and the byte is readable.
        unsafe { aya_ebpf::helpers::bpf_seq_write(*context.meta, (&raw mut byte).cast(), 1) };
    }
    0
}

/// The helper that reads counters is only open to programs under a licence that the GPL is compatible with.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses any program that can get here.
    loop {}
}
