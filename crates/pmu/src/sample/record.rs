//! What the kernel reports. Everything borrows from the record's bytes.

use super::data_source::DataSource;
use crate::sys::abi;

/// One report from the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Where and when it was made.
    pub origin: Origin,
    /// The header's `PERF_RECORD_MISC_*` flags.
    pub misc: u16,
    /// What it says.
    pub body: Body<'a>,
}

impl Record<'_> {
    /// Whether the CPU was in the kernel.
    pub fn in_kernel(&self) -> bool {
        u32::from(self.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL
    }

    /// Whether a sample's instruction pointer is that of the very instruction that caused the event.
    pub fn has_exact_ip(&self) -> bool {
        u32::from(self.misc) & abi::PERF_RECORD_MISC_EXACT_IP != 0
    }
}

/// Where and when a record was made, as far as its [`Fields`](super::Fields) say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The process.
    pub pid: Option<u32>,
    /// The thread.
    pub tid: Option<u32>,
    /// The CPU.
    pub cpu: Option<u32>,
    /// Nanoseconds on the kernel's perf clock.
    pub time: Option<u64>,
    /// The event's id.
    pub id: Option<u64>,
}

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "boxing would allocate for every sample"
)]
pub enum Body<'a> {
    /// A trigger fired.
    Sample(Sample<'a>),
    /// Memory was mapped.
    Mmap(Mmap<'a>),
    /// A thread got a new name.
    Comm {
        /// The process.
        pid: u32,
        /// The thread.
        tid: u32,
        /// The name, which may hold any byte.
        name: &'a [u8],
        /// Whether an exec did it, so that the earlier mappings are gone.
        exec: bool,
    },
    /// A thread or process began.
    Fork(Task),
    /// A thread ended.
    Exit(Task),
    /// A thread came onto a CPU, or left it.
    Switch {
        /// Whether it left.
        out: bool,
        /// When a whole CPU is followed: the process and thread that come next, or ran before.
        other: Option<(u32, u32)>,
    },
    /// This many records found no room in the ring.
    Lost(u64),
    /// The hardware dropped this many samples. `perf record` also sums up an event's losses this way.
    LostSamples(u64),
    /// Samples came faster than `kernel.perf_event_max_sample_rate`, and the kernel paused the trigger.
    Throttle,
    /// There is new data in the AUX ring.
    Aux(Aux),
    /// A record of this other type.
    Other(u32),
}

/// One recorded instant. What was not among the [`Fields`](super::Fields) is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The instruction pointer.
    pub ip: Option<u64>,
    /// The data address. It is 0 for an event that has none.
    pub address: Option<u64>,
    /// How many events the sample stands for.
    pub period: Option<u64>,
    /// The counters' values, in the event's `read_format`.
    pub counts: Option<Words<'a>>,
    /// Return addresses, innermost first, among `PERF_CONTEXT_*` markers. [`Sample::callers`] leaves those out.
    pub call_chain: Option<Words<'a>>,
    /// Bytes whose meaning is the PMU's own.
    pub raw: Option<&'a [u8]>,
    /// The last branches taken, latest first.
    pub branches: Option<Branches<'a>>,
    /// The registers of user space. A kernel thread has none.
    pub user_registers: Option<Registers<'a>>,
    /// The top of the user stack.
    pub user_stack: Option<&'a [u8]>,
    /// The access's latency in cycles, from either form of weight. It is 0 if the PMU did not measure it.
    pub weight: Option<u64>,
    /// The whole instruction's latency in cycles.
    pub instruction_latency: Option<u16>,
    /// Where the data was found.
    pub data_source: Option<DataSource>,
    /// Why a memory transaction aborted.
    pub transaction: Option<u64>,
    /// The registers at the event.
    pub event_registers: Option<Registers<'a>>,
    /// The data's physical address.
    pub physical_address: Option<u64>,
    /// The cgroup's id.
    pub cgroup: Option<u64>,
    /// The size of the data's page.
    pub data_page_size: Option<u64>,
    /// The size of the instruction's page.
    pub code_page_size: Option<u64>,
    /// Recent AUX data.
    pub aux: Option<&'a [u8]>,
}

impl<'a> Sample<'a> {
    /// The call chain's addresses, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.call_chain
            .into_iter()
            .flat_map(Words::iter)
            .filter(|&address| address < abi::PERF_CONTEXT_MAX)
    }
}

/// 64-bit words that need not be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Words<'a>(pub(super) &'a [[u8; 8]]);

impl<'a> Words<'a> {
    /// The word at `index`.
    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).copied().map(u64::from_ne_bytes)
    }

    /// The words in order.
    pub fn iter(self) -> impl ExactSizeIterator<Item = u64> + 'a {
        self.0.iter().copied().map(u64::from_ne_bytes)
    }
}

/// Some of a CPU's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    pub(super) mask: u64,
    pub(super) values: Words<'a>,
}

impl Registers<'_> {
    /// A register by the kernel's `PERF_REG_*` number, if it was asked for.
    pub fn get(&self, number: u32) -> Option<u64> {
        let bit = 1_u64
            .checked_shl(number)
            .filter(|bit| self.mask & bit != 0)?;
        self.values
            .get((self.mask & (bit - 1)).count_ones() as usize)
    }
}

/// A branch stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branches<'a>(pub(super) Words<'a>);

impl<'a> Branches<'a> {
    /// The branches, latest first.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Branch> + 'a {
        self.0.0.as_chunks::<3>().0.iter().map(|entry| {
            let [from, to, flags] = entry.map(u64::from_ne_bytes);
            Branch {
                from,
                to,
                mispredicted: flags & 1 != 0,
                cycles: (flags >> 4) as u16,
            }
        })
    }
}

/// One taken branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The branch instruction's address.
    pub from: u64,
    /// Where it went.
    pub to: u64,
    /// Whether the CPU guessed wrong.
    pub mispredicted: bool,
    /// Cycles since the branch before; 0 if unknown.
    pub cycles: u16,
}

/// A new mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub length: u64,
    /// The offset in the file.
    pub offset: u64,
    /// The major and minor number of the file's device.
    pub device: Option<(u32, u32)>,
    /// The file's inode.
    pub inode: Option<u64>,
    /// The file's build id, which a record has in place of the device and inode.
    pub build_id: Option<&'a [u8]>,
    /// The `PROT_*` flags.
    pub protection: Option<u32>,
    /// The `MAP_*` flags.
    pub flags: Option<u32>,
    /// Whether it holds code.
    pub executable: bool,
    /// The file, or a name such as `//anon` or `[heap]`.
    pub path: &'a [u8],
}

/// A thread that began or ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its process.
    pub pid: u32,
    /// The parent's process.
    pub parent_pid: u32,
    /// The thread.
    pub tid: u32,
    /// The parent's thread.
    pub parent_tid: u32,
    /// When.
    pub time: u64,
}

/// A piece of the AUX stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aux {
    /// Its place in the stream.
    pub offset: u64,
    /// Its length in bytes.
    pub size: u64,
    /// The `PERF_AUX_FLAG_*` flags.
    pub flags: u64,
}

impl Aux {
    /// Whether the ring filled up, so that data after this piece was lost.
    pub fn truncated(&self) -> bool {
        self.flags & u64::from(abi::PERF_AUX_FLAG_TRUNCATED) != 0
    }
}
