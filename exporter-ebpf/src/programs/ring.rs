//! Sends records to user space, which is woken only when it must hurry.

use core::ptr;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use cpucache_ebpf::{Owner, ProcessReport, Text, TextKind};

use crate::maps::{count_loss, layout};

#[map]
static REPORTS: RingBuf = RingBuf::with_byte_size(1, 0);

/// Whether more than this many quarters of the ring are in use.
#[inline(always)]
pub fn is_fuller_than(quarters: u32) -> bool {
    REPORTS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(layout!(ring_bytes) / 4 * quarters)
}

#[inline(never)]
pub fn send_report(report: &ProcessReport) {
    send(
        report,
        size_of::<ProcessReport>() as u64,
        report.running_elsewhere != 0 || is_fuller_than(1),
    );
}

#[inline(always)]
pub fn ask_for_collection() {
    let request = Text {
        kind: TextKind::COLLECT,
        hierarchy: 0,
        account: Owner::NOBODY,
        whole: 0,
    };
    send(&request, size_of::<Text>() as u64, true);
}

/// Sends the first `length` bytes of `record`.
#[inline(always)]
pub fn send<T>(record: &T, length: u64, wake: bool) {
    let (ring, record) = (
        ptr::from_ref(&REPORTS).cast_mut().cast(),
        ptr::from_ref(record).cast_mut().cast(),
    );
    let flags = if wake {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    // SAFETY: the verifier checks the length against the record.
    if unsafe { bpf_ringbuf_output(ring, record, length, flags.into()) } != 0 {
        note_loss();
    }
}

/// User space answers a loss with a scan.
#[inline(always)]
pub fn note_loss() {
    count_loss!(reports);
}
