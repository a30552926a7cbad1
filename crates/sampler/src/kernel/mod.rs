//! The loaded eBPF programs. Dropping a [`Kernel`], or the death of the process, leaves nothing of them behind.

mod btf;
mod ledger;
mod load;
mod object;
mod reports;
mod sys;

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use aya::Ebpf;
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::{Iter, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun};
use bytemuck::Zeroable;
use cpucache_ebpf::{Cpu, Flush, Owner, SHARE_BITS, Shared, Statistics, Wiring};

pub use ledger::Ledger;
pub use load::{CounterShape, raise_limits};
use load::{Sizes, program, take_map};
use reports::Assembler;
pub use reports::{Notice, Texts};
use sys::RawMap;
pub use sys::trim_heap;

use crate::Error;

/// A scan stops after this many processes for the ring to be emptied.
const SCAN_STRIDE: usize = 16;

/// What the programs are asked for, beyond the counters.
#[derive(Clone, Copy, Debug)]
pub struct Wishes {
    pub exe: bool,
    pub cmdline: bool,
    pub overhead_budget: Option<f64>,
}

/// What a CPU's programs say of themselves.
#[derive(Clone, Copy, Debug)]
pub struct CpuStatus {
    pub statistics: Statistics,
    pub is_skipping: bool,
}

pub struct Kernel {
    ebpf: Ebpf,
    sizes: Sizes,
    shared: RawMap,
    cpu_states: RawMap,
    ledgers: [RawMap; 2],
    overflow: RawMap,
    counters: Vec<RawMap>,
    ring: RingBuf<MapData>,
    assembler: Assembler,
    /// The CPUs that are not excluded, online or not.
    cpus: Vec<u32>,
    /// By CPU number.
    wirings: Vec<Wiring>,
    /// The ledger that the CPUs write to.
    side: usize,
}

impl Kernel {
    /// Loads and attaches the programs. No process is known to them before the first [`Kernel::scan`].
    pub fn load(
        shape: &CounterShape,
        excluded_cpus: &[u32],
        wishes: Wishes,
    ) -> Result<Self, Error> {
        let cpus =
            aya::util::nr_cpus().map_err(|(_, error)| Error::kernel("count the CPUs")(error))?;
        let sizes = Sizes::for_cpus(cpus as u32);
        let (mut ebpf, hooks) = load::load(shape, sizes)?;
        let ring = RingBuf::try_from(Map::RingBuf(take_map(&mut ebpf, "REPORTS")));
        let mut map = |name: &str| {
            RawMap::new(take_map(&mut ebpf, name)).map_err(Error::kernel("open an eBPF map"))
        };
        let mut kernel = Self {
            sizes,
            shared: map("SHARED")?,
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
            wirings: vec![Wiring::default(); sizes.cpus as usize],
            side: 0,
            ebpf,
        };
        for number in 0..sizes.cpus {
            let state = Cpu {
                number,
                excluded: excluded_cpus.contains(&number).into(),
                ..Cpu::zeroed()
            };
            kernel
                .cpu_states
                .set(number, bytemuck::bytes_of(&state))
                .map_err(Error::kernel("prepare a CPU's state"))?;
        }
        kernel
            .run("introduce", None, &[])
            .map_err(Error::kernel("run an eBPF program"))?;
        kernel.configure(wishes)?;
        load::attach(&mut kernel.ebpf, &hooks)
            .map_err(Error::kernel("attach the eBPF programs"))?;
        Ok(kernel)
    }

    pub fn configure(&self, wishes: Wishes) -> Result<(), Error> {
        let mut shared = Shared::default();
        let units =
            |share: f64| ((share * f64::from(1u32 << SHARE_BITS)) as u32).clamp(1, 1 << SHARE_BITS);
        let outcome = self
            .shared
            .for_each(|_, value| shared = bytemuck::pod_read_unaligned(value))
            .and_then(|()| {
                shared.budget = wishes.overhead_budget.map_or(0, units);
                (shared.wants_exe, shared.wants_cmdline) =
                    (wishes.exe.into(), wishes.cmdline.into());
                self.shared.set(0, bytemuck::bytes_of(&shared))
            });
        outcome.map_err(Error::kernel("configure the eBPF programs"))
    }

    /// Has a CPU read these counters, by slot, from now on.
    pub fn set_counters(
        &mut self,
        cpu: u32,
        descriptors: &[(usize, BorrowedFd)],
        wiring: Wiring,
    ) -> Result<(), Error> {
        // In the dark meanwhile, so that no difference is taken between two counters.
        self.flush(cpu, self.side, false)?;
        self.wirings[cpu as usize] = wiring;
        for (slot, map) in self.counters.iter().enumerate() {
            match descriptors.iter().find(|(filled, _)| *filled == slot) {
                Some((_, descriptor)) => map.set(cpu, &descriptor.as_raw_fd().to_ne_bytes()),
                None => map.clear(cpu),
            }
            .map_err(Error::kernel("hand a counter to the eBPF programs"))?;
        }
        self.flush(cpu, self.side, true)
    }

    /// Readable, to an edge-triggered poll, when the kernel side wants attention at once.
    pub fn doorbell(&self) -> BorrowedFd<'_> {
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
    pub fn redirect(&mut self, key: u64, account: Owner, owner: Owner) -> Result<(), Error> {
        self.run("redirect", None, &[key, account.0, owner.0])
            .map(drop)
            .map_err(Error::kernel("run an eBPF program"))
    }

    /// Settles every CPU, and turns it to the other ledger.
    pub fn turn(&mut self) -> Result<(), Error> {
        self.assembler.is_urgent = false;
        for index in 0..self.cpus.len() {
            self.flush(self.cpus[index], 1 - self.side, true)?;
        }
        self.side = 1 - self.side;
        Ok(())
    }

    /// Takes all that was charged up to the last turn.
    pub fn take_ledger(&mut self) -> Result<Ledger, Error> {
        let full = 1 - self.side;
        let (mut ledger, mut zeros) = (Ledger::new(self.counters.len()), None);
        let mut take = || {
            self.ledgers[full].drain(|key, value| ledger.push(key, value))?;
            self.overflow.for_each(|side, value| {
                if side == (full as u32).to_ne_bytes() && value.iter().any(|&byte| byte != 0) {
                    ledger.push(&Owner::UNKNOWN.key(1).to_ne_bytes(), value);
                    zeros = Some(vec![0; value.len()]);
                }
            })?;
            zeros
                .take()
                .map_or(Ok(()), |zeros| self.overflow.set(full as u32, &zeros))
        };
        take().map_err(Error::kernel("read the ledger"))?;
        Ok(ledger)
    }

    /// By CPU number.
    pub fn status(&self) -> Result<Vec<CpuStatus>, Error> {
        let mut all = Vec::new();
        let outcome = self.cpu_states.for_each(|_, value| {
            let cpu: Cpu = bytemuck::pod_read_unaligned(value);
            all.push(CpuStatus {
                statistics: cpu.statistics,
                is_skipping: cpu.budget.is_skipping(),
            });
        });
        outcome
            .map(|()| all)
            .map_err(Error::kernel("read the CPUs' state"))
    }

    pub fn map_bytes(&self) -> u64 {
        self.sizes.bytes(self.counters.len())
    }

    fn flush(&mut self, cpu: u32, side: usize, lit: bool) -> Result<(), Error> {
        let order = Flush {
            cpu: cpu.into(),
            side: side as u64,
            lit: lit.into(),
            wiring: self.wirings[cpu as usize],
        };
        let arguments = bytemuck::cast_slice(bytemuck::bytes_of(&order));
        let mut place = Some(cpu);
        loop {
            match self.run("flush", place, arguments) {
                Ok(Flush::BUSY) => {}
                Ok(_) => return Ok(()),
                // It is offline, so its lines are written back from here.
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
        // No hook touches an excluded CPU's state.
        let mut kernel = Kernel::load(
            &shape,
            &[0],
            Wishes {
                exe: false,
                cmdline: false,
                overhead_budget: None,
            },
        )
        .unwrap();
        let answers = [1, 0].map(|busy| {
            kernel
                .cpu_states
                .set(
                    0,
                    bytemuck::bytes_of(&Cpu {
                        excluded: 1,
                        busy,
                        ..Cpu::zeroed()
                    }),
                )
                .unwrap();
            kernel.run("flush", None, &[]).unwrap()
        });
        assert_eq!(answers, [Flush::BUSY, 0]);
    }
}
