//! What a recorder records, and how much room it has.

use rustix::param::page_size;

use crate::Error;
use crate::sample::{Fields, Layout};
use crate::sys::{Attr, abi};

const MAX_RING_BYTES: usize = 1 << 30;

/// What a [`Recorder`](super::Recorder) records, and how much room it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// What each sample holds. By default the instruction pointer, thread, time and CPU.
    pub fields: Fields,
    /// The registers for [`Fields::USER_REGISTERS`] and [`Fields::EVENT_REGISTERS`], as a mask of the kernel's
    /// `PERF_REG_*` numbers. By default the general registers and the instruction pointer.
    pub user_registers: u64,
    /// How much of the stack [`Fields::USER_STACK`] copies; a multiple of 8.
    pub user_stack_bytes: u16,
    /// The branches for [`Fields::BRANCHES`], as the kernel's `branch_sample_type`. By default all.
    pub branch_filter: u64,
    /// Whether to report mappings of code and data, names, forks and exits.
    pub side_band: bool,
    /// Whether to report context switches.
    pub switches: bool,
    /// The size of each ring, rounded up to a power of two; at most 1 GiB.
    pub ring_bytes: usize,
    /// Likewise for each AUX ring, which the first trigger fills. 0 for none.
    pub aux_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            fields: Fields::IP | Fields::THREAD | Fields::TIME | Fields::CPU,
            user_registers: if cfg!(target_arch = "x86_64") {
                0xff_01ff
            } else {
                (1 << 33) - 1
            },
            user_stack_bytes: 1024,
            branch_filter: abi::PERF_SAMPLE_BRANCH_ANY.into(),
            side_band: false,
            switches: false,
            ring_bytes: 256 << 10,
            aux_bytes: 0,
        }
    }
}

impl Options {
    pub(super) fn layout(&self) -> Result<Layout, Error> {
        if !Fields::KNOWN.contains(self.fields) || self.fields.contains(Fields::COUNTS) {
            return Err(Error::Invalid(format!(
                "cannot record the fields {:#x}",
                self.fields.0
            )));
        }
        let with = |field, value| {
            if self.fields.contains(field) {
                value
            } else {
                0
            }
        };
        Ok(Layout {
            fields: self.fields | Fields::IDENTIFIER,
            user_registers: with(Fields::USER_REGISTERS, self.user_registers),
            event_registers: with(Fields::EVENT_REGISTERS, self.user_registers),
            read_format: 0,
            branch_format: with(Fields::BRANCHES, self.branch_filter),
            origin_on_all: true,
        })
    }

    pub(super) fn ask_for_samples(&self, layout: &Layout, attr: &mut Attr) {
        attr.sample_type = layout.fields.0;
        attr.sample_regs_user = layout.user_registers;
        attr.sample_regs_intr = layout.event_registers;
        attr.branch_sample_type = layout.branch_format;
        if layout.fields.contains(Fields::USER_STACK) {
            attr.sample_stack_user = self.user_stack_bytes.into();
        }
        attr.set_sample_id_all(1);
    }

    pub(super) fn wants_side_band(&self) -> bool {
        self.side_band || self.switches
    }

    pub(super) fn ask_for_side_band(&self, attr: &mut Attr) {
        let tasks = self.side_band.into();
        attr.set_mmap(tasks);
        attr.set_mmap2(tasks);
        attr.set_mmap_data(tasks);
        attr.set_comm(tasks);
        attr.set_comm_exec(tasks);
        attr.set_task(tasks);
        attr.set_context_switch(self.switches.into());
    }

    /// The sizes of the data ring and the AUX ring, as the kernel wants them.
    pub(super) fn ring_sizes(&self) -> Result<(usize, usize), Error> {
        if self.ring_bytes.max(self.aux_bytes) > MAX_RING_BYTES {
            return Err(Error::Invalid("a ring may have at most 1 GiB".into()));
        }
        let round = |bytes: usize, pages: usize| bytes.max(pages * page_size()).next_power_of_two();
        Ok((
            round(self.ring_bytes, 1),
            if self.aux_bytes == 0 {
                0
            } else {
                round(self.aux_bytes, 2)
            },
        ))
    }
}
