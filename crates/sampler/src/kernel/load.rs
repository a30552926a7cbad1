//! Sizes the maps, loads the programs and attaches the hooks.

use std::fs;

use aya::maps::{Map, MapData};
use aya::programs::{BtfTracePoint, Iter, Program, ProgramError, RawTracePoint};
use aya::{Btf, Ebpf, EbpfLoader};
use cpucache_ebpf::{CACHE_SLOTS, Layout, Offsets, OptionalOffsets};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::btf::Types;
use super::{Sizes, object, sys};
use crate::Error;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Each hook and its tracepoint. Those that end records come first, so that none is left behind.
const HOOKS: [(&str, &str); 7] = [
    ("on_free", "sched_process_free"),
    ("on_exit", "sched_process_exit"),
    ("on_move", "cgroup_attach_task"),
    ("on_rename", "task_rename"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_switch", "sched_switch"),
];

/// What the programs need to know of the counters, by slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterShape {
    /// Whether each advances while it is being read.
    pub clocks: Vec<bool>,
    /// Whether all stand still in idle and in kernel threads.
    pub still_in_idle: bool,
}

/// Each counter takes a descriptor on each CPU, and Linux 5.10 counts maps as locked memory.
pub fn raise_limits() {
    cpucache_pmu::raise_descriptor_limit();
    for maximum in [getrlimit(Resource::Memlock).maximum, None] {
        // What is refused here shows in the error of whatever needed it.
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
    }
}

/// Loads everything, and returns the hooks that are to be attached.
pub fn load(
    shape: &CounterShape,
    sizes: Sizes,
    has_excluded_cpus: bool,
) -> Result<(Ebpf, Vec<String>), Error> {
    let data = fs::read(BTF_PATH).map_err(Error::NoBtf)?;
    let types = Types::parse(&data).ok_or(Error::KernelLacks("well-formed BTF"))?;
    let layout = Layout {
        counters: shape.clocks.len() as u32,
        clocks: shape
            .clocks
            .iter()
            .rev()
            .fold(0, |bits, &is_clock| bits << 1 | u32::from(is_clock)),
        still_in_idle: shape.still_in_idle.into(),
        has_excluded_cpus: has_excluded_cpus.into(),
        ledger_quota: sizes.ledger_quota(),
        user_quota: sizes.processes / 4 * 3,
        ring_bytes: sizes.ring_bytes,
        optional: OptionalOffsets::resolve(|path| {
            Ok::<_, Error>(types.bit_offset(path).unwrap_or(0))
        })?,
        offsets: Offsets::resolve(|path| types.bit_offset(path).ok_or(Error::KernelLacks(path)))?,
    };
    let fitted = object::fitted(&types, shape.clocks.len());
    let is_preemptible = object::can_disable_preemption(&types);
    // aya makes its own, much larger, copy.
    drop(types);
    drop(data);

    let mut ebpf = EbpfLoader::new()
        .btf(None)
        .override_global("LAYOUT", bytemuck::bytes_of(&layout), true)
        .map_max_entries("CPUS", sizes.cpus)
        .map_max_entries("CACHES", sizes.cpus * CACHE_SLOTS)
        .map_max_entries("PROCESSES", sizes.processes)
        .map_max_entries("THREADS", sizes.threads)
        .map_max_entries("LEDGER_0", sizes.ledger)
        .map_max_entries("LEDGER_1", sizes.ledger)
        .map_max_entries("REPORTS", sizes.ring_bytes)
        .load(bytemuck::cast_slice(&fitted))
        .map_err(Error::kernel("create the eBPF maps"))?;

    let mut hooks: Vec<_> = HOOKS
        .map(|(name, tracepoint)| (name.to_owned(), tracepoint))
        .into();
    let seconds = HOOKS.map(|(name, tracepoint)| (format!("{name}_2"), tracepoint));
    hooks.extend(
        seconds
            .into_iter()
            .filter(|(name, _)| is_preemptible && ebpf.program(name).is_some()),
    );

    let btf = Btf::from_sys_fs().map_err(Error::kernel("read the kernel's BTF"))?;
    let mut load_programs = || {
        for name in ["flush", "redirect", "note_pid_namespace"] {
            program::<RawTracePoint>(&mut ebpf, name).load()?;
        }
        for (name, tracepoint) in &hooks {
            program::<BtfTracePoint>(&mut ebpf, name).load(tracepoint, &btf)?;
        }
        program::<Iter>(&mut ebpf, "scan").load("task", &btf)
    };
    load_programs().map_err(Error::kernel("load the eBPF programs"))?;
    Ok((ebpf, hooks.into_iter().map(|(name, _)| name).collect()))
}

pub fn attach(ebpf: &mut Ebpf, hooks: &[String]) -> Result<(), ProgramError> {
    hooks
        .iter()
        .try_for_each(|name| program::<BtfTracePoint>(ebpf, name).attach().map(drop))
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut P
where
    &'a mut P: TryFrom<&'a mut Program>,
{
    ebpf.program_mut(name)
        .and_then(|program| program.try_into().ok())
        .expect("the object has this program")
}

pub fn take_map(ebpf: &mut Ebpf, name: &str) -> MapData {
    match ebpf.take_map(name) {
        Some(
            Map::Array(data) | Map::HashMap(data) | Map::PerfEventArray(data) | Map::RingBuf(data),
        ) => data,
        _ => unreachable!("the object has the map {name}"),
    }
}

/// The memory of the maps that do not grow.
pub fn fixed_bytes(ebpf: &Ebpf) -> u64 {
    let fixed = ebpf
        .maps()
        .filter(|(name, _)| !["PROCESSES", "THREADS"].contains(name));
    fixed
        .map(|(_, map)| match map {
            Map::Array(data)
            | Map::PerCpuArray(data)
            | Map::HashMap(data)
            | Map::PerfEventArray(data)
            | Map::RingBuf(data) => sys::memory_bytes(data),
            _ => 0,
        })
        .sum()
}
