//! The cost of a start/stop pair and of a read, beside the bare system calls on the same events.
//!
//! `cargo bench -p cpucache-pmu`

use std::hint::black_box;
use std::io;

use cpucache_pmu::count::Counters;
use cpucache_text::{Table, decimal};
use perf_event_open_sys::{bindings as abi, ioctls, perf_event_open};
use rustix::time::{ClockId, clock_gettime};

const ROUNDS: usize = 301;
const CALLS: u32 = 500;

/// A group opened with no library at all.
struct Bare(Vec<i32>);

impl Bare {
    fn open(kind: u32, configs: &[u32]) -> io::Result<Self> {
        let mut members = Vec::new();
        for &config in configs {
            let mut attr = abi::perf_event_attr {
                type_: kind,
                config: config.into(),
                ..Default::default()
            };
            attr.size = size_of_val(&attr) as u32;
            let times = abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING;
            attr.read_format = (abi::PERF_FORMAT_GROUP | times).into();
            attr.set_disabled(members.is_empty().into());
            attr.set_exclude_kernel(1);
            // SAFETY: `attr` is valid for the size that it states.
            match unsafe {
                perf_event_open(&mut attr, 0, -1, members.first().copied().unwrap_or(-1), 0)
            } {
                -1 => return Err(io::Error::last_os_error()),
                fd => members.push(fd),
            }
        }
        Ok(Self(members))
    }

    fn start(&self) {
        // SAFETY: the ioctl takes no pointer.
        assert_eq!(unsafe { ioctls::ENABLE(self.0[0], 0) }, 0);
    }

    fn stop(&self) {
        // SAFETY: the ioctl takes no pointer.
        assert_eq!(unsafe { ioctls::DISABLE(self.0[0], 0) }, 0);
    }

    fn read(&self) {
        let mut words = [0_u64; 8];
        // SAFETY: the buffer has the length that is given.
        let length =
            unsafe { libc::read(self.0[0], words.as_mut_ptr().cast(), size_of_val(&words)) };
        assert!(length > 0);
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        // SAFETY: the descriptors are this value's own.
        self.0.iter().for_each(|&fd| _ = unsafe { libc::close(fd) });
    }
}

/// Nanoseconds of CPU time for each call.
fn time(mut call: impl FnMut()) -> f64 {
    let start = clock_gettime(ClockId::ThreadCPUTime);
    (0..CALLS).for_each(|_| call());
    let spent = clock_gettime(ClockId::ThreadCPUTime) - start;
    (spent.tv_sec as f64 * 1e9 + spent.tv_nsec as f64) / f64::from(CALLS)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One round, as pairs of the bare cost and the library's: start and stop, then a read while running.
fn round(bare: &Bare, counters: &mut Counters) -> [(f64, f64); 2] {
    let bare_pair = time(|| {
        bare.start();
        bare.stop();
    });
    let pair = time(|| counters.start().and_then(|()| counters.stop()).unwrap());
    bare.start();
    let bare_read = time(|| bare.read());
    bare.stop();
    counters.start().unwrap();
    let read = time(|| _ = black_box(counters.read().unwrap()));
    counters.stop().unwrap();
    [(bare_pair, pair), (bare_read, read)]
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let software = [
        abi::PERF_COUNT_SW_PAGE_FAULTS,
        abi::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        abi::PERF_COUNT_SW_TASK_CLOCK,
    ];
    let hardware = [
        abi::PERF_COUNT_HW_CPU_CYCLES,
        abi::PERF_COUNT_HW_INSTRUCTIONS,
    ];
    let cases = [
        ("page-faults:u", abi::PERF_TYPE_SOFTWARE, &software[..1]),
        (
            "page-faults:u,minor-faults:u,task-clock:u",
            abi::PERF_TYPE_SOFTWARE,
            &software,
        ),
        ("cycles,instructions", abi::PERF_TYPE_HARDWARE, &hardware),
    ];
    let mut table = Table::new(2, ["events", "operation", "bare ns", "library ns", "ratio"]);
    for (names, kind, configs) in cases {
        let Ok(bare) =
            Bare::open(kind, configs).inspect_err(|error| eprintln!("skipped {names}: {error}"))
        else {
            continue;
        };
        let mut counters = Counters::builder().events(names.split(',')).open()?;
        let rounds: Vec<_> = (0..ROUNDS).map(|_| round(&bare, &mut counters)).collect();
        for (index, operation) in ["start and stop", "read"].into_iter().enumerate() {
            let of =
                |part: fn((f64, f64)) -> f64| median(rounds.iter().map(|round| part(round[index])));
            let [bare, library, ratio] = [of(|it| it.0), of(|it| it.1), of(|it| it.1 / it.0)];
            let cells = [
                names.into(),
                operation.into(),
                decimal(bare, 0),
                decimal(library, 0),
                decimal(ratio, 3),
            ];
            table.push(cells.map(Some));
        }
    }
    print!("{table}");
    Ok(())
}
