//! Adds up the scheduler's accounts of a scope's threads, from `/proc`, which needs no privilege.
//!
//! A thread's account disappears with it, so a thread of ours reads them all at short intervals. What a thread did after
//! its last reading is missed. [`Account::on_cpu`] lets the caller tell how much that was.

use std::collections::HashMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use cpucache_pmu::Scope;
use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use rustix::time::{ClockId, clock_gettime};

use super::threads::ThreadList;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// Cumulative figures of one thread, or the gains of many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// In nanoseconds.
    pub on_cpu: u64,
    /// In nanoseconds.
    pub in_run_queue: u64,
    /// `None` if the kernel does not show them.
    pub migrations: Option<u64>,
    user_ticks: u64,
    kernel_ticks: u64,
}

impl Account {
    /// The share of the time on a CPU that was spent in user space. `None` below one clock tick.
    pub fn user_share(&self) -> Option<f64> {
        let ticks = self.user_ticks + self.kernel_ticks;
        (ticks > 0).then(|| self.user_ticks as f64 / ticks as f64)
    }

    fn add_gain(&mut self, earlier: &Self, later: &Self) {
        self.on_cpu += later.on_cpu.saturating_sub(earlier.on_cpu);
        self.in_run_queue += later.in_run_queue.saturating_sub(earlier.in_run_queue);
        self.user_ticks += later.user_ticks.saturating_sub(earlier.user_ticks);
        self.kernel_ticks += later.kernel_ticks.saturating_sub(earlier.kernel_ticks);
        if let Some(migrations) = later.migrations {
            *self.migrations.get_or_insert(0) +=
                migrations.saturating_sub(earlier.migrations.unwrap_or(0));
        }
    }
}

#[derive(Clone, Copy)]
struct Reading {
    account: Account,
    /// In clock ticks since boot. It tells a thread from an earlier one with its id.
    started: u64,
}

impl Reading {
    /// `None` if the thread has gone. The two costlier files are read only if it has run since `last`.
    fn take(tid: u32, last: Option<&Self>) -> Option<Self> {
        let folder = format!("/proc/{tid}/task/{tid}");
        let times = Schedstat::from_file(format!("{folder}/schedstat")).ok()?;
        let (on_cpu, in_run_queue) = (times.sum_exec_runtime, times.run_delay);
        if let Some(last) = last
            && (last.account.on_cpu, last.account.in_run_queue) == (on_cpu, in_run_queue)
        {
            return Some(*last);
        }
        let migrations = fs::read(format!("{folder}/sched"))
            .ok()
            .and_then(|text| migrations_in(&text));
        let stat = Stat::from_file(format!("{folder}/stat")).ok()?;
        Some(Self {
            account: Account {
                on_cpu,
                in_run_queue,
                migrations,
                user_ticks: stat.utime,
                kernel_ticks: stat.stime,
            },
            started: stat.starttime,
        })
    }
}

/// The file starts with the thread's name, which may hold any byte, so the last such line counts.
fn migrations_in(sched: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(sched);
    let rest = text
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("se.nr_migrations"))?;
    rest.trim_start_matches([' ', ':']).parse().ok()
}

struct Reader {
    threads: ThreadList,
    last: HashMap<u32, Reading>,
    /// When the last round began, in clock ticks since boot.
    last_round: u64,
    gains: Account,
}

impl Reader {
    /// Returns the pause before the next round. Rounds take 2% of one CPU, which may be the one that is measured. Early
    /// in a run whose threads may end soon they take up to 10%, to come at every fiftieth of the time so far.
    fn read_and_pace(&mut self, elapsed: Duration) -> Duration {
        let before = clock(ClockId::ThreadCPUTime);
        self.read_all();
        let cost = clock(ClockId::ThreadCPUTime) - before;
        let (eager, usual) = (9 * cost, 49 * cost);
        let pause = if self.last.len() > 1 {
            (elapsed / 50).clamp(eager, usual)
        } else {
            usual
        };
        pause.max(SHORTEST_PAUSE)
    }

    fn read_all(&mut self) {
        let now = ticks_since_boot();
        let mut readings = HashMap::new();
        for tid in self.threads.now() {
            let last = self.last.get(&tid);
            let Some(reading) = Reading::take(tid, last) else {
                continue;
            };
            let earlier = match last {
                Some(last) if last.started == reading.started => last.account,
                // A listing can race with a birth, so a thread may be a tick older than the round that missed it.
                _ if reading.started + 1 >= self.last_round => Account::default(),
                // It ran elsewhere, and has moved into the cgroup.
                _ => reading.account,
            };
            self.gains.add_gain(&earlier, &reading.account);
            readings.insert(tid, reading);
        }
        self.last = readings;
        self.last_round = now;
    }
}

/// Reads until it is finished or dropped.
pub struct SchedulerWatch {
    stop: Sender<()>,
    thread: JoinHandle<Account>,
}

impl SchedulerWatch {
    /// Counts from zero. `None` if the kernel keeps no such accounts, or the scope has no list of threads.
    pub fn start(scope: &Scope) -> io::Result<Option<Self>> {
        // A kernel that has them turned off shows zeros.
        let is_kept =
            Schedstat::from_file("/proc/thread-self/schedstat").is_ok_and(|own| own.pcount > 0);
        let Some(threads) = ThreadList::of(scope).filter(|_| is_kept) else {
            return Ok(None);
        };
        // No thread is younger than this, so the first round gains nothing.
        let mut reader = Reader {
            threads,
            last: HashMap::new(),
            last_round: u64::MAX,
            gains: Account::default(),
        };
        let mut pause = reader.read_and_pace(Duration::ZERO);
        let (stop, stopped) = mpsc::channel();
        let keep_reading = move || {
            let start = Instant::now();
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                pause = reader.read_and_pace(start.elapsed());
            }
            reader.read_all();
            reader.gains
        };
        let thread = thread::Builder::new()
            .name("schedstat".into())
            .spawn(keep_reading)?;
        Ok(Some(Self { stop, thread }))
    }

    /// Reads once more, and returns the gains since the start.
    pub fn finish(self) -> Account {
        drop(self.stop);
        self.thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().unwrap_or_default()
}

fn ticks_since_boot() -> u64 {
    (clock(ClockId::Boottime).as_secs_f64() * procfs::ticks_per_second() as f64) as u64
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_of_a_thread_passes_for_its_migrations() {
        let mut random = fastrand::Rng::with_seed(16);
        let pieces: [&[u8]; 6] = [b"\n", b"se.nr_migrations", b":", b" ", b"9", b"\xff"];
        for _ in 0..2000 {
            let mut file: Vec<u8> = (0..6)
                .flat_map(|_| random.choice(pieces).unwrap())
                .copied()
                .collect();
            let count = random.u64(..);
            file.extend(
                format!(
                    " (1, #threads: 1)\n---\nse.nr_migrations    :   {count}\nnr_switches : 3\n"
                )
                .bytes(),
            );
            assert_eq!(super::migrations_in(&file), Some(count));
        }
        assert_eq!(
            super::migrations_in(b"x (1, #threads: 1)\nnr_switches : 3\n"),
            None
        );
    }
}
