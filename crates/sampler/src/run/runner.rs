//! Takes snapshots from a source on a schedule, and hands them to sinks.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::{Failure, Sink, Source};
use crate::Totals;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The duration was over.
    TimeUp,
    /// The process exited.
    Exited,
    /// The descriptor given to [`Runner::stop_on`] turned readable.
    Stopped,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TimeUp => "the duration is over",
            Self::Exited => "the process exited",
            Self::Stopped => "interrupted",
        })
    }
}

/// Takes snapshots from a source on a schedule, and hands them to sinks. However the run ends, it takes a last one.
#[must_use]
pub struct Runner<'a> {
    interval: Duration,
    duration: Duration,
    deltas: bool,
    stop: Option<BorrowedFd<'a>>,
    sinks: Vec<Box<dyn Sink + 'a>>,
}

impl<'a> Runner<'a> {
    /// Takes a snapshot at each multiple of an interval of at least 1 ms. One that falls due while the runner is
    /// busy is left out.
    pub fn every(interval: Duration) -> Self {
        let interval = interval.max(SHORTEST_INTERVAL);
        Self {
            interval,
            duration: Duration::MAX,
            deltas: false,
            stop: None,
            sinks: Vec::new(),
        }
    }

    /// Ends after this long.
    pub fn during(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Emits what was gained since the snapshot before, in place of the totals.
    pub fn deltas(self) -> Self {
        Self {
            deltas: true,
            ..self
        }
    }

    /// Ends when this descriptor turns readable: a pipe that a signal handler or another thread writes to or closes.
    pub fn stop_on(self, stop: BorrowedFd<'a>) -> Self {
        Self {
            stop: Some(stop),
            ..self
        }
    }

    /// Adds a sink.
    pub fn sink(mut self, sink: impl Sink + 'a) -> Self {
        self.sinks.push(Box::new(sink));
        self
    }

    /// Runs to the end, or to the first failure. Every sink is finished either way.
    pub fn run(mut self, source: &mut impl Source) -> Result<Ending, Failure> {
        let outcome = self.pump(source);
        // A sink that cannot finish has lost rows, which matters more than whatever ended the run.
        self.on_all_sinks(|sink| sink.finish()).and(outcome)
    }

    fn pump(&mut self, source: &mut impl Source) -> Result<Ending, Failure> {
        let start = Instant::now();
        let mut emitted = Totals::default();
        loop {
            let due = next_multiple(start.elapsed(), self.interval).min(self.duration);
            let watched: Vec<_> = self.stop.into_iter().chain(source.exit_notice()).collect();
            let ending = match first_readable(&watched, due.saturating_sub(start.elapsed()))? {
                Some(0) if self.stop.is_some() => Some(Ending::Stopped),
                Some(_) => Some(Ending::Exited),
                None => (start.elapsed() >= self.duration).then_some(Ending::TimeUp),
            };
            let mut snapshot = source.snapshot()?;
            if self.deltas {
                snapshot.totals = emitted.advance_to(&snapshot.totals);
            }
            self.on_all_sinks(|sink| sink.emit(&snapshot))?;
            if let Some(ending) = ending.or((!snapshot.alive).then_some(Ending::Exited)) {
                return Ok(ending);
            }
        }
    }

    /// One sink's failure does not keep a snapshot from the others.
    fn on_all_sinks(
        &mut self,
        mut action: impl FnMut(&mut dyn Sink) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut outcome = Ok(());
        for sink in &mut self.sinks {
            outcome = outcome.and(action(sink.as_mut()));
        }
        outcome
    }
}

fn next_multiple(elapsed: Duration, interval: Duration) -> Duration {
    (elapsed - Duration::from_nanos_u128(elapsed.as_nanos() % interval.as_nanos()))
        .saturating_add(interval)
}

/// Waits for the first of some descriptors to turn readable, and gives its index.
pub(super) fn first_readable(
    descriptors: &[BorrowedFd<'_>],
    timeout: Duration,
) -> io::Result<Option<usize>> {
    let start = Instant::now();
    let mut polled: Vec<_> = descriptors
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    loop {
        match poll(
            &mut polled,
            Timespec::try_from(timeout.saturating_sub(start.elapsed()))
                .ok()
                .as_ref(),
        ) {
            Ok(_) => return Ok(polled.iter().position(|fd| !fd.revents().is_empty())),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;
    use std::os::fd::AsFd;

    use super::*;
    use crate::run::{CsvSink, ProcessSnapshot, example};

    /// Gives these page faults in turn; the process exits with the last.
    struct Script(Vec<Option<u64>>);

    impl Source for Script {
        fn snapshot(&mut self) -> Result<ProcessSnapshot, Failure> {
            let mut snapshot = example(0);
            snapshot.totals.counts[0] = self.0.remove(0);
            Ok(ProcessSnapshot {
                alive: !self.0.is_empty(),
                ..snapshot
            })
        }
    }

    fn faults_seen(runner: Runner<'_>, script: &[Option<u64>]) -> (Ending, Vec<Option<u64>>) {
        let mut seen = Vec::new();
        let keep = |snapshot: &ProcessSnapshot| {
            seen.push(snapshot.totals.counts[0]);
            Ok(())
        };
        (
            runner.sink(keep).run(&mut Script(script.to_vec())).unwrap(),
            seen,
        )
    }

    #[test]
    fn lateness_never_moves_the_schedule() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..1000 {
            let interval = Duration::from_millis(random.u64(1..5000));
            let elapsed = Duration::from_nanos(random.u64(..));
            let due = next_multiple(elapsed, interval);
            assert!(due > elapsed && due - elapsed <= interval);
            assert_eq!(due.as_nanos() % interval.as_nanos(), 0);
        }
        assert_eq!(
            next_multiple(Duration::from_secs(1), Duration::MAX),
            Duration::MAX
        );
    }

    #[test]
    fn deltas_sum_to_the_total_across_a_gap() {
        let seen = faults_seen(
            Runner::every(Duration::ZERO).deltas(),
            &[Some(5), Some(8), None, Some(10)],
        );
        assert_eq!(
            seen,
            (Ending::Exited, vec![Some(5), Some(3), None, Some(2)])
        );
    }

    #[test]
    fn a_stop_or_the_durations_end_cuts_an_interval_short_with_a_last_snapshot() {
        let (closed, _) = io::pipe().unwrap();
        let stopped = Runner::every(Duration::MAX).stop_on(closed.as_fd());
        assert_eq!(
            faults_seen(stopped, &[Some(1), Some(2)]),
            (Ending::Stopped, vec![Some(1)])
        );
        let brief = Runner::every(Duration::MAX).during(Duration::from_millis(1));
        assert_eq!(
            faults_seen(brief, &[Some(1), Some(2)]),
            (Ending::TimeUp, vec![Some(1)])
        );
    }

    #[test]
    fn one_sinks_failure_loses_no_row_of_another() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("rows.csv");
        let runner = Runner::every(Duration::ZERO)
            .sink(|_: &ProcessSnapshot| Err("broken".into()))
            .sink(CsvSink::create(&path, NonZeroUsize::MAX).unwrap());
        assert_eq!(
            runner
                .run(&mut Script(vec![Some(1), Some(2)]))
                .unwrap_err()
                .to_string(),
            "broken"
        );
        assert_eq!(std::fs::read_to_string(path).unwrap().lines().count(), 2);
    }
}
