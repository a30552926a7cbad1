//! Each CPU adds charges to a small cache of its own, and writes a slot back to the shared ledger when it needs the
//! room or is flushed. So a process that runs on every CPU does not make them all write to one cache line.

use core::marker::PhantomData;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use cpucache_ebpf::{CACHE_SLOTS, Charge, Count, Cpu, LedgerKey, MAX_COUNTERS, Owner, Usage};

use crate::kernel::atomic_add;
use crate::maps::{count_loss, layout};
use crate::ring;

/// The top bits of a product with this make a good hash.
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
const ENOMEM: i64 = 12;
const USAGE_WORDS: usize = size_of::<Usage>() / 8;
const COUNT_WORDS: usize = size_of::<Count>() / 8;

/// The loader cuts every [`Charge`] in these maps down to the counters in use, so no reference to a whole one is made.
#[repr(C)]
struct Slot {
    /// Its owner is nobody while the slot is free.
    key: LedgerKey,
    charge: Charge,
}

#[map]
static CACHES: Array<Slot> = Array::with_max_entries(1, 0);
/// The CPUs write to one ledger while user space empties the other.
#[map]
static LEDGER_0: HashMap<LedgerKey, Charge> = HashMap::with_max_entries(1, 0);
#[map]
static LEDGER_1: HashMap<LedgerKey, Charge> = HashMap::with_max_entries(1, 0);
/// For each side, what found no room in the ledger.
#[map]
static OVERFLOW: Array<Charge> = Array::with_max_entries(2, 0);

/// The counts in one slot of a CPU's cache.
pub struct Counts<'a>(*mut Count, PhantomData<&'a mut Count>);

impl Counts<'_> {
    #[inline(always)]
    pub fn get(&mut self, index: usize) -> Option<&mut Count> {
        // SAFETY: the slot has room for this many, and `charge_run` lends it to nobody else.
        (index < layout!(counters) as usize).then(|| unsafe { &mut *self.0.add(index) })
    }
}

/// A hash below [`CACHE_SLOTS`]. Two values that collide on one CPU do not on the others.
#[inline(always)]
pub fn hash(cpu: &Cpu, value: u64) -> u32 {
    let multiplier = SCATTER.wrapping_mul(u64::from(cpu.number) * 2 + 1);
    ((value ^ value >> 32).wrapping_mul(multiplier) >> (64 - CACHE_SLOTS.ilog2())) as u32
}

/// Charges the current run's usage, and has `add_counts` add its events.
///
/// # Safety
/// `add_counts` must not call into this module.
#[inline(always)]
pub unsafe fn charge_run(cpu: &mut Cpu, weight: u32, add_counts: impl FnOnce(&mut Cpu, Counts)) {
    let (owner, thread) = (cpu.run.owner, cpu.run.thread);
    let mixed = owner.0 ^ u64::from(weight) << 20 ^ thread[0] ^ thread[1];
    let Some(slot) = slot(cpu, hash(cpu, mixed)) else {
        return;
    };
    // SAFETY: a CPU's slots go with its state, which is borrowed.
    let key = unsafe { &(*slot).key };
    let difference = key.owner.0 ^ owner.0
        | u64::from(key.weight ^ weight)
        | key.thread[0] ^ thread[0]
        | key.thread[1] ^ thread[1];
    if difference != 0 {
        // SAFETY: likewise.
        unsafe {
            write_back(cpu, slot, 1);
            (*slot).key = LedgerKey {
                owner,
                weight,
                domain: cpu.domain,
                thread: cpu.run.thread,
            };
        }
        if cpu.ledger_entries >= layout!(ledger_quota) {
            cpu.ledger_entries = 0;
            ring::ask_for_collection();
        }
    }
    // SAFETY: likewise.
    let (total, counts) = unsafe { (&mut (*slot).charge.usage, &raw mut (*slot).charge.counts) };
    let total: &mut [u64; USAGE_WORDS] = bytemuck::must_cast_mut(total);
    let usage: &[u64; USAGE_WORDS] = bytemuck::must_cast_ref(&cpu.run.usage);
    for index in 0..USAGE_WORDS {
        total[index] += usage[index];
    }
    add_counts(cpu, Counts(counts.cast(), PhantomData));
}

/// Returns whether the cache is empty now. `is_last_try` is not a `bool`, or the verifier would walk this for each value.
#[inline(always)]
pub fn write_all_back(cpu: &mut Cpu, is_last_try: u64) -> bool {
    (0..CACHE_SLOTS).all(|index| {
        // SAFETY: it is one of this CPU's slots.
        slot(cpu, index).is_none_or(|slot| unsafe { write_back(cpu, slot, is_last_try) })
    })
}

#[inline(always)]
fn slot(cpu: &Cpu, index: u32) -> Option<*mut Slot> {
    CACHES.get_ptr_mut(cpu.number * CACHE_SLOTS + index)
}

/// Moves a slot's charge to the ledger, and frees the slot. Returns false if it is worth another try.
///
/// # Safety
/// The slot must be one of this CPU's, and not borrowed.
#[inline(never)]
unsafe fn write_back(cpu: &mut Cpu, slot: *mut Slot, is_last_try: u64) -> bool {
    // SAFETY: by the caller.
    let (key, charge) = unsafe { (&mut (*slot).key, &raw mut (*slot).charge) };
    if key.owner == Owner::NOBODY {
        return true;
    }
    let ledger = if cpu.side == 0 { &LEDGER_0 } else { &LEDGER_1 };
    let mut entry = ledger.get_ptr_mut(&*key);
    if entry.is_none() {
        // SAFETY: the helper copies the map's value size, which is what the slot holds.
        let outcome = unsafe {
            aya_ebpf::helpers::bpf_map_update_elem(
                core::ptr::from_ref(ledger).cast_mut().cast(),
                core::ptr::from_ref(key).cast(),
                charge.cast(),
                BPF_NOEXIST.into(),
            )
        };
        if outcome == 0 {
            cpu.ledger_entries += 1;
        } else if outcome == -ENOMEM && is_last_try == 0 {
            return false;
        } else {
            // Another CPU was first, or the ledger is full.
            entry = ledger.get_ptr_mut(&*key).or_else(|| {
                count_loss!(overflows);
                OVERFLOW.get_ptr_mut(cpu.side)
            });
        }
    }
    key.owner = Owner::NOBODY;
    // SAFETY: both charges have room for the usage and for the counters in use.
    unsafe {
        if let Some(entry) = entry {
            for_each_word(|word| {
                atomic_add(
                    entry.cast::<u64>().add(word),
                    charge.cast::<u64>().add(word).read(),
                )
            });
        }
        // A plain store would become a `memset` that goes byte by byte.
        for_each_word(|word| charge.cast::<u64>().add(word).write_volatile(0));
    }
    true
}

/// Visits the index of each word of a charge. The verifier walks this for every slot of a cache, so it takes a whole
/// count at each step.
#[inline(always)]
fn for_each_word(mut visit: impl FnMut(usize)) {
    (0..USAGE_WORDS).for_each(&mut visit);
    for counter in 0..(layout!(counters) as usize).min(MAX_COUNTERS) {
        let first = USAGE_WORDS + counter * COUNT_WORDS;
        (first..first + COUNT_WORDS).for_each(&mut visit);
    }
}
