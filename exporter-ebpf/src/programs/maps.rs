//! The maps. User space sets their sizes.

use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use cpucache_ebpf::{Charge, Cpu, Layout, Line, Process, Shared};

use crate::texts::Draft;

/// The top bits of a product with this make a good hash.
pub const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;

#[unsafe(no_mangle)]
// SAFETY: a `Layout` is all integers.
pub static LAYOUT: Layout = unsafe { core::mem::zeroed() };

/// Reads a field of `LAYOUT`, whose value the compiler must not assume.
macro_rules! layout {
    ($($field:ident).+) => {{
        let field = &raw const crate::maps::LAYOUT$(.$field)+;
        // SAFETY: it points into a static that nothing writes.
        unsafe { field.read_volatile() }
    }};
}
pub(crate) use layout;

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, 0);

/// Plain arrays indexed by CPU, not per-CPU ones, so that another CPU can flush one that has gone offline.
#[map]
static CPUS: Array<Cpu> = Array::with_max_entries(1, 0);
#[map]
pub static LINES: Array<Line> = Array::with_max_entries(1, 0);

#[map]
pub static PROCESSES: HashMap<u64, Process> = HashMap::with_max_entries(1, 0);

/// How often records have changed their owner, by a hash of the key.
#[map]
pub static EDITIONS: Array<u64> = Array::with_max_entries(1 << EDITION_BITS, 0);
pub const EDITION_BITS: u32 = 10;

/// The records in use, by a hash of the user id.
#[map]
pub static QUOTAS: Array<u64> = Array::with_max_entries(QUOTA_SLOTS, 0);
pub const QUOTA_SLOTS: u32 = 1022;

/// The CPUs write to one ledger while user space empties the other.
#[map]
pub static LEDGER_0: HashMap<u64, Charge> = HashMap::with_max_entries(1, 0);
#[map]
pub static LEDGER_1: HashMap<u64, Charge> = HashMap::with_max_entries(1, 0);
/// For each side, what found no room in the ledger.
#[map]
pub static OVERFLOW: Array<Charge> = Array::with_max_entries(2, 0);

#[map]
pub static REPORTS: RingBuf = RingBuf::with_byte_size(1, 0);
/// One for the hooks, and one for the scan, which they can interrupt.
#[map]
pub static DRAFTS: PerCpuArray<Draft> = PerCpuArray::with_max_entries(2, 0);

#[inline(always)]
pub fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a map's value outlives the program, and the verifier checks each access against its size.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn shared() -> Option<&'static mut Shared> {
    value(SHARED.get_ptr_mut(0))
}

#[inline(always)]
pub fn cpu(number: u32) -> Option<&'static mut Cpu> {
    value(CPUS.get_ptr_mut(number))
}

#[inline(always)]
pub fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the helper has no preconditions.
    cpu(unsafe { bpf_get_smp_processor_id() })
}

#[inline(always)]
pub fn process(key: u64) -> Option<&'static mut Process> {
    value(PROCESSES.get_ptr_mut(key))
}
