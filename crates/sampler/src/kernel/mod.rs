//! The loaded eBPF programs. Dropping a [`Kernel`], or the death of the process, leaves nothing of them behind.

mod btf;
mod ledger;
mod load;
mod object;
mod reports;
mod sizes;
mod sys;

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::{Iter, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun};
use bytemuck::Zeroable;
use cpucache_ebpf::{
    Config, CounterFlags, Cpu, Flush, LedgerKey, Losses, Owner, SHARE_BITS, Statistics,
};
use cpucache_pmu::machine::Machine;

pub use ledger::Ledger;
pub use load::{CounterShape, raise_limits};
use load::{program, take_map};
use reports::Assembler;
pub use reports::{Notice, Texts};
pub use sizes::Sizes;
use sys::RawMap;
pub use sys::trim_heap;

use crate::Error;

/// A scan stops after this many processes for the ring to be emptied.
const SCAN_STRIDE: usize = 16;
/// How often a flush is tried before a charge that finds no memory counts as an overflow. Each try can write one.
const FLUSH_TRIES: u32 = 2 * cpucache_ebpf::CACHE_SLOTS;
/// Where a CPU's state starts in its map value, after the flag that guards it.
const CPU_STATE_OFFSET: usize = std::mem::offset_of!(cpucache_ebpf::Guarded<Cpu>, value);
const ALL_OFF: CounterFlags = CounterFlags {
    foreign: 0,
    untimed: 0,
    off: u64::MAX,
    scaled_by: [0; 2],
};

/// What the programs are asked for, beyond the counters.
#[derive(Clone, Copy, Debug)]
pub struct ProgramConfig {
    pub exe: bool,
    pub cmdline: bool,
    pub user: bool,
    pub threads: bool,
    pub overhead_budget: Option<f64>,
}

/// What a CPU's programs say of themselves.
#[derive(Clone, Copy, Debug)]
pub struct CpuStatus {
    pub statistics: Statistics,
}

/// The CPUs on which someone else wants the PMU.
#[derive(Debug, Default)]
pub struct Contention {
    /// A task had perf events of its own that found no free counter.
    pub waiting: Vec<u32>,
    /// One of our counters was enabled, but not on the PMU.
    pub displaced: Vec<u32>,
}

pub struct Kernel {
    ebpf: Ebpf,
    sizes: Sizes,
    config: RawMap,
    losses: RawMap,
    cpu_states: RawMap,
    ledgers: [RawMap; 2],
    overflow: RawMap,
    counters: Vec<RawMap>,
    /// The maps whose memory follows the processes and threads that exist.
    records: [RawMap; 2],
    /// The memory of all the others.
    fixed_bytes: u64,
    ring: RingBuf<MapData>,
    assembler: Assembler,
    /// The CPUs that are not excluded, online or not.
    cpus: Vec<u32>,
    /// By CPU number.
    flags: Vec<CounterFlags>,
    /// By CPU number, as of the last [`Kernel::pmu_contention`].
    last_poll: Vec<(Statistics, u64)>,
    /// The ledger that the CPUs write to.
    side: usize,
}

impl Kernel {
    /// Loads and attaches the programs. No process is known to them before the first [`Kernel::scan`].
    pub fn load(
        machine: &Machine,
        shape: &CounterShape,
        sizes: Sizes,
        excluded_cpus: &[u32],
        wanted: ProgramConfig,
    ) -> Result<Self, Error> {
        let (mut ebpf, hooks) = load::load(shape, sizes, !excluded_cpus.is_empty())?;
        let fixed_bytes = load::fixed_bytes(&ebpf);
        let ring = RingBuf::try_from(Map::RingBuf(take_map(&mut ebpf, "REPORTS")));
        let mut map = |name: &str| {
            RawMap::new(take_map(&mut ebpf, name)).map_err(Error::kernel("open an eBPF map"))
        };
        let mut kernel = Self {
            sizes,
            config: map("CONFIG")?,
            losses: map("LOSSES")?,
            records: [map("PROCESSES")?, map("THREADS")?],
            fixed_bytes,
            cpu_states: map("CPUS")?,
            ledgers: [map("LEDGER_0")?, map("LEDGER_1")?],
            overflow: map("OVERFLOW")?,
            counters: (0..shape.clocks.len())
                .map(|slot| map(&format!("COUNTER_{slot}")))
                .collect::<Result<_, _>>()?,
            ring: ring.map_err(Error::kernel("map the ring of reports"))?,
            assembler: Assembler::default(),
            cpus: (0..sizes.cpus)
                .filter(|cpu| !excluded_cpus.contains(cpu))
                .collect(),
            flags: vec![ALL_OFF; sizes.cpus as usize],
            last_poll: vec![Default::default(); sizes.cpus as usize],
            side: 0,
            ebpf,
        };
        for number in 0..sizes.cpus {
            let state = Cpu {
                number,
                excluded: excluded_cpus.contains(&number).into(),
                domain: machine.llc_domain(number).unwrap_or(0),
                flags: ALL_OFF,
                ..Cpu::zeroed()
            };
            kernel
                .set_cpu_state(&state, false)
                .map_err(Error::kernel("prepare a CPU's state"))?;
        }
        kernel
            .run("note_pid_namespace", None, &[])
            .map_err(Error::kernel("run an eBPF program"))?;
        kernel.configure(wanted)?;
        load::attach(&mut kernel.ebpf, &hooks)
            .map_err(Error::kernel("attach the eBPF programs"))?;
        Ok(kernel)
    }

    pub fn configure(&self, wanted: ProgramConfig) -> Result<(), Error> {
        let units =
            |share: f64| ((share * f64::from(1u32 << SHARE_BITS)) as u32).clamp(1, 1 << SHARE_BITS);
        let config = Config {
            budget: wanted.overhead_budget.map_or(0, units),
            wants_exe: wanted.exe.into(),
            wants_cmdline: wanted.cmdline.into(),
            wants_user: wanted.user.into(),
            wants_threads: wanted.threads.into(),
        };
        self.config
            .set(0, bytemuck::bytes_of(&config))
            .map_err(Error::kernel("configure the eBPF programs"))
    }

    /// Has a CPU read these counters, by slot, from now on.
    pub fn set_counters(
        &mut self,
        cpu: u32,
        descriptors: &[(usize, BorrowedFd)],
        flags: CounterFlags,
    ) -> Result<(), Error> {
        // Reads are off while the descriptors are swapped, or a difference would span two counters.
        self.stop_reading(cpu)?;
        for slot in 0..self.counters.len() {
            let descriptor = descriptors.iter().find(|(filled, _)| *filled == slot);
            self.set_counter(cpu, slot, descriptor.map(|(_, descriptor)| *descriptor))?;
        }
        self.set_flags(cpu, flags)
    }

    /// Leaves a CPU's time uncounted until it is given counters or flags again.
    pub fn stop_reading(&mut self, cpu: u32) -> Result<(), Error> {
        self.set_flags(cpu, ALL_OFF)
    }

    /// Fills or empties one slot, which must be off. The kernel keeps a replaced event for a moment after it is
    /// closed, so disable that to free its counter at once.
    pub fn set_counter(
        &self,
        cpu: u32,
        slot: usize,
        descriptor: Option<BorrowedFd>,
    ) -> Result<(), Error> {
        match descriptor {
            Some(descriptor) => self.counters[slot].set(cpu, &descriptor.as_raw_fd().to_ne_bytes()),
            None => self.counters[slot].clear(cpu),
        }
        .map_err(Error::kernel("hand a counter to the eBPF programs"))
    }

    /// Charges a CPU's run so far under its old flags, and goes on under these. Counters that stay on miss nothing.
    /// Mark a counter off before disabling it, and on after enabling it.
    pub fn set_flags(&mut self, cpu: u32, flags: CounterFlags) -> Result<(), Error> {
        self.flags[cpu as usize] = flags;
        self.flush(cpu, self.side)
    }

    /// Where others have wanted the PMU since the last call. It interrupts only CPUs that have run one task since.
    pub fn pmu_contention(&mut self) -> Result<Contention, Error> {
        for cpu in self.cpu_states()? {
            let has_not_switched = cpu.since == self.last_poll[cpu.number as usize].1;
            if has_not_switched && cpu.in_kernel_thread == 0 && cpu.excluded == 0 {
                self.flush(cpu.number, self.side)?;
            }
        }
        let mut contention = Contention::default();
        for cpu in self.cpu_states()? {
            let last = &mut self.last_poll[cpu.number as usize];
            if cpu.statistics.waiting_tasks > last.0.waiting_tasks {
                contention.waiting.push(cpu.number);
            }
            if cpu.statistics.displaced_reads > last.0.displaced_reads {
                contention.displaced.push(cpu.number);
            }
            *last = (cpu.statistics, cpu.since);
        }
        Ok(contention)
    }

    /// Readable, to an edge-triggered poll, when the kernel side wants attention at once.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Passes on the waiting notices, and returns how many there were.
    pub fn drain(&mut self, receive: &mut impl FnMut(Notice)) -> usize {
        // No more than the ring held, so that a flood cannot keep this from returning.
        let (mut bytes_left, mut notices) = (self.sizes.ring_bytes as usize, 0);
        while let Some(record) = self.ring.next() {
            bytes_left = bytes_left.saturating_sub(record.len());
            if let Some(notice) = self.assembler.push(&record) {
                notices += 1;
                receive(notice);
            }
            if bytes_left == 0 {
                break;
            }
        }
        notices
    }

    /// Whether a drain found a reason to collect at once.
    pub fn is_urgent(&self) -> bool {
        self.assembler.is_urgent
    }

    /// Has every living process reported, in order with whatever else happens meanwhile.
    pub fn scan(&mut self, receive: &mut impl FnMut(Notice)) -> Result<(), Error> {
        self.drain(receive);
        self.assembler.forget_texts();
        let scan = program::<Iter>(&mut self.ebpf, "scan");
        let link = scan
            .attach()
            .and_then(|link| scan.take_link(link))
            .map_err(Error::kernel("list the processes"))?;
        let mut progress = link
            .into_file()
            .map_err(Error::kernel("list the processes"))?;
        loop {
            let outcome = progress.read(&mut [0; SCAN_STRIDE]);
            self.drain(receive);
            match outcome {
                Ok(0) => return Ok(()),
                Err(error)
                    if !matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) =>
                {
                    return Err(Error::kernel("list the processes")(error));
                }
                _ => {}
            }
        }
    }

    /// Has the process under `key` charged to `owner` for as long as `account` is its account.
    pub fn redirect(
        &mut self,
        key: u64,
        account: Owner,
        owner: Owner,
        by_thread: bool,
    ) -> Result<(), Error> {
        self.run(
            "redirect",
            None,
            &[key, account.0, owner.0, by_thread.into()],
        )
        .map(drop)
        .map_err(Error::kernel("run an eBPF program"))
    }

    /// Settles every CPU, and turns it to the other ledger.
    pub fn turn(&mut self) -> Result<(), Error> {
        self.assembler.is_urgent = false;
        for index in 0..self.cpus.len() {
            self.flush(self.cpus[index], 1 - self.side)?;
        }
        self.side = 1 - self.side;
        Ok(())
    }

    /// Takes all that was charged up to the last turn.
    /// After an error, the ledger has what was taken before it, and the rest stays in the kernel.
    pub fn take_ledger(&mut self) -> (Ledger, Result<(), Error>) {
        let full = 1 - self.side;
        let mut ledger = Ledger::new(self.counters.len());
        let mut take = || -> io::Result<()> {
            self.ledgers[full].drain(|key, value| ledger.push(key, value))?;
            let mut overflow = Vec::new();
            self.overflow.for_each(|side, value| {
                if side == (full as u32).to_ne_bytes() && value.iter().any(|&byte| byte != 0) {
                    overflow = value.to_vec();
                }
            })?;
            if !overflow.is_empty() {
                self.overflow.set(full as u32, &vec![0; overflow.len()])?;
                let key = LedgerKey {
                    owner: Owner::UNKNOWN,
                    weight: 1,
                    ..LedgerKey::default()
                };
                ledger.push(bytemuck::bytes_of(&key), &overflow);
            }
            Ok(())
        };
        let outcome = take().map_err(Error::kernel("read the ledger"));
        (ledger, outcome)
    }

    /// By CPU number.
    pub fn status(&self) -> Result<Vec<CpuStatus>, Error> {
        let status = |cpu: Cpu| CpuStatus {
            statistics: cpu.statistics,
        };
        Ok(self.cpu_states()?.into_iter().map(status).collect())
    }

    pub fn losses(&self) -> Result<Losses, Error> {
        self.losses
            .only_value()
            .map_err(Error::kernel("read the count of losses"))
    }

    pub fn map_bytes(&self) -> u64 {
        self.fixed_bytes + self.records.iter().map(RawMap::memory_bytes).sum::<u64>()
    }

    fn cpu_states(&self) -> Result<Vec<Cpu>, Error> {
        let mut all = Vec::new();
        self.cpu_states
            .for_each(|_, value| all.push(bytemuck::pod_read_unaligned(&value[CPU_STATE_OFFSET..])))
            .map_err(Error::kernel("read the CPUs' state"))?;
        Ok(all)
    }

    fn set_cpu_state(&self, state: &Cpu, is_busy: bool) -> io::Result<()> {
        let value = [&u64::from(is_busy).to_ne_bytes(), bytemuck::bytes_of(state)].concat();
        self.cpu_states.set(state.number, &value)
    }

    fn flush(&mut self, cpu: u32, side: usize) -> Result<(), Error> {
        let mut order = Flush {
            cpu: cpu.into(),
            side: side as u64,
            flags: self.flags[cpu as usize],
            is_last_try: 0,
        };
        let (mut place, mut tries) = (Some(cpu), 0);
        loop {
            tries += 1;
            order.is_last_try = (tries >= FLUSH_TRIES).into();
            let arguments = bytemuck::cast_slice(bytemuck::bytes_of(&order));
            match self.run("flush", place, arguments) {
                Ok(Flush::AGAIN) => {}
                Ok(_) => return Ok(()),
                // It is offline, so its cache is written back from here.
                Err(ProgramError::SyscallError(error))
                    if error.io_error.raw_os_error() == Some(libc::ENXIO)
                        && place.take().is_some() => {}
                Err(error) => return Err(Error::kernel("flush a CPU")(error)),
            }
        }
    }

    fn run(
        &mut self,
        name: &str,
        cpu: Option<u32>,
        arguments: &[u64],
    ) -> Result<u32, ProgramError> {
        let mut options = RawTracePointRunOptions {
            cpu,
            ..RawTracePointRunOptions::new()
        };
        options.args[..arguments.len()].copy_from_slice(arguments);
        Ok(program::<RawTracePoint>(&mut self.ebpf, name)
            .test_run(options)?
            .return_value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flush_that_interrupts_a_hook_says_so() {
        if let Err(error) = Error::check_capabilities() {
            return crate::skip::skip(&error.to_string());
        }
        raise_limits();
        let shape = CounterShape {
            clocks: vec![false],
            still_in_idle: true,
        };
        // No hook changes an excluded CPU's state.
        let mut kernel = Kernel::load(
            &Machine::detect(),
            &shape,
            Sizes::new(0).unwrap(),
            &[0],
            ProgramConfig {
                exe: false,
                cmdline: false,
                user: false,
                threads: false,
                overhead_budget: None,
            },
        )
        .unwrap();
        let answers = [true, false].map(|is_busy| {
            let state = Cpu {
                excluded: 1,
                ..Cpu::zeroed()
            };
            kernel.set_cpu_state(&state, is_busy).unwrap();
            kernel.run("flush", Some(0), &[]).unwrap()
        });
        assert_eq!(answers, [Flush::AGAIN, 0]);
    }
}
