//! Fits the compiled programs to this kernel and to the number of counters, where aya has no option for it.

use std::path::Path;

use cpucache_ebpf::{Charge, LedgerKey, OBJECT, PREEMPT_DISABLE, PREEMPT_ENABLE};
use object::{Object, ObjectSection, ObjectSymbol};

use super::btf::Types;

const CALL: u8 = 0x85;
const MOVE_IMMEDIATE: u8 = 0xb7;
/// In an instruction's register byte: what is called is a kernel function, by its BTF id.
const KERNEL_FUNCTION: u8 = 0x20;
/// In a `bpf_map_def`.
const VALUE_SIZE_OFFSET: usize = 8;
const FLAGS_OFFSET: usize = 16;
const NO_PREALLOC: u32 = 1;

/// Whether hash maps can take memory as entries come. Before Linux 6.1 that is unsafe in the scheduler, and a
/// real-time kernel refills a CPU's stock of entries too late.
fn can_allocate_on_demand(types: &Types) -> bool {
    types.bit_offset("bpf_mem_alloc.work").is_some() && !Path::new("/sys/kernel/realtime").exists()
}

/// Whether the hooks can be kept from being preempted. Kernels without the means never preempt them.
pub fn can_disable_preemption(types: &Types) -> bool {
    types.function_id("bpf_preempt_disable").is_some()
}

/// The object's bytes, in words because the ELF parser wants them aligned.
pub fn fitted(types: &Types, counters: usize) -> Vec<u64> {
    let mut words = vec![0u64; OBJECT.len().div_ceil(8)];
    bytemuck::cast_slice_mut(&mut words)[..OBJECT.len()].copy_from_slice(OBJECT);
    let mut set = |map, field, value: u32| {
        let at =
            file_offset(bytemuck::cast_slice(&words), map).expect("the object defines this map");
        bytemuck::cast_slice_mut(&mut words)[at + field..][..4]
            .copy_from_slice(&value.to_le_bytes());
    };
    let charge = Charge::size(counters) as u32;
    // Whole cache lines, so that no two CPUs share one for long.
    let slot = (size_of::<LedgerKey>() as u32 + charge).next_multiple_of(64);
    set("CACHES", VALUE_SIZE_OFFSET, slot);
    for map in ["LEDGER_0", "LEDGER_1", "OVERFLOW"] {
        set(map, VALUE_SIZE_OFFSET, charge);
    }
    if can_allocate_on_demand(types) {
        for map in ["LEDGER_0", "LEDGER_1", "PROCESSES", "THREADS"] {
            set(map, FLAGS_OFFSET, NO_PREALLOC);
        }
    }
    for (placeholder, function) in [
        (PREEMPT_DISABLE, "bpf_preempt_disable"),
        (PREEMPT_ENABLE, "bpf_preempt_enable"),
    ] {
        let replacement = match types.function_id(function) {
            Some(id) => instruction(CALL, KERNEL_FUNCTION, id),
            None => instruction(MOVE_IMMEDIATE, 0, 0),
        };
        words
            .iter_mut()
            .filter(|word| **word == instruction(CALL, 0, placeholder))
            .for_each(|word| *word = replacement);
    }
    words
}

fn instruction(opcode: u8, registers: u8, immediate: u32) -> u64 {
    u64::from(opcode) | u64::from(registers) << 8 | u64::from(immediate) << 32
}

fn file_offset(elf: &[u8], name: &str) -> Option<usize> {
    let file = object::File::parse(elf).ok()?;
    let symbol = file.symbol_by_name(name)?;
    let (section_start, _) = file
        .section_by_index(symbol.section_index()?)
        .ok()?
        .file_range()?;
    Some((section_start + symbol.address()) as usize)
}
