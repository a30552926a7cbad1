//! A thread that gives groups their turns on the PMU.
//!
//! The kernel rotates only groups that are not pinned. Those get nothing beside an exporter's per-CPU counters, and
//! are never rotated for a task that is asleep at every tick.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem, process};

use crate::RawCount;
use crate::event_group::EventGroup;
use crate::plan::random_turn;
use crate::sys::block_signals;

/// Turns begin short, so that a brief command meets every group, and grow to this fraction of the time so far.
const TURNS_SO_FAR: u32 = 50;
const SHORTEST_MEAN: Duration = Duration::from_micros(500);
const LONGEST_MEAN: Duration = Duration::from_millis(20);
/// A turn lasts at least this many times as long as it takes to change turns, which grows with the scope.
const TURN_PER_CHANGE: u32 = 20;

/// The groups that take turns on one thread or CPU.
#[derive(Debug)]
pub struct Rotation {
    /// For each core PMU, one round of its groups.
    pub rounds: Vec<Vec<Arc<EventGroup>>>,
    /// An event that is on through every turn, whose time the counts are scaled up to.
    pub stopwatch: EventGroup,
    pub slots: Vec<usize>,
}

#[derive(Debug, Default)]
struct State {
    step: usize,
    is_running: bool,
    is_dropped: bool,
}

#[derive(Debug)]
struct Shared {
    rotations: Vec<Rotation>,
    state: Mutex<State>,
    state_changed: Condvar,
}

#[derive(Debug)]
pub struct Turns {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    /// A forked child has no such thread, and may find the lock held for good.
    pid: u32,
}

impl Turns {
    pub fn spawn(rotations: Vec<Rotation>) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            rotations,
            state: Mutex::default(),
            state_changed: Condvar::new(),
        });
        let for_thread = Arc::clone(&shared);
        let thread = thread::Builder::new()
            .name("counter-turns".into())
            .spawn(move || for_thread.run())?;
        Ok(Self {
            shared,
            thread: Some(thread),
            pid: process::id(),
        })
    }

    /// With `at_exec`, the kernel starts the first turn.
    pub fn start(&self, at_exec: bool) -> io::Result<()> {
        let Some(mut state) = self.lock() else {
            return Ok(());
        };
        if !at_exec {
            for rotation in &self.shared.rotations {
                rotation.stopwatch.enable()?;
                rotation
                    .groups_at(state.step)
                    .try_for_each(EventGroup::enable)?;
            }
        }
        state.is_running = true;
        self.shared.state_changed.notify_one();
        Ok(())
    }

    pub fn stop(&self) -> io::Result<()> {
        let Some(mut state) = self.lock().filter(|state| state.is_running) else {
            return Ok(());
        };
        state.is_running = false;
        for rotation in &self.shared.rotations {
            rotation
                .groups_at(state.step)
                .try_for_each(EventGroup::disable)?;
            rotation.stopwatch.disable()?;
        }
        // A region that is shorter than a turn meets the next group when it is started again.
        state.step += 1;
        Ok(())
    }

    /// Passes `each` the time that each slot's count stands for.
    pub fn read_times(&self, mut each: impl FnMut(usize, RawCount)) -> io::Result<()> {
        for rotation in &self.shared.rotations {
            let time = RawCount {
                enabled: rotation.enabled_ns()?,
                ..RawCount::default()
            };
            rotation.slots.iter().for_each(|&slot| each(slot, time));
        }
        Ok(())
    }

    fn lock(&self) -> Option<MutexGuard<'_, State>> {
        (self.pid == process::id()).then(|| self.shared.lock())
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if self
            .lock()
            .map(|mut state| state.is_dropped = true)
            .is_none()
        {
            return mem::forget(thread);
        }
        self.shared.state_changed.notify_one();
        let _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self) {
        block_signals();
        let mut first_turn: Option<Instant> = None;
        let mut last_change = Duration::ZERO;
        loop {
            let so_far = first_turn.map_or(Duration::ZERO, |since| since.elapsed());
            let mean = (so_far / TURNS_SO_FAR).clamp(SHORTEST_MEAN, LONGEST_MEAN);
            let length = random_turn(mean.max(last_change * TURN_PER_CHANGE));
            let Some(mut state) = self.wait_while_running(length) else {
                return;
            };
            // Before a command's exec, the kernel has yet to start the first turn.
            let has_begun = |rotation: &Rotation| rotation.enabled_ns().is_ok_and(|ns| ns > 0);
            if !state.is_running || first_turn.is_none() && !self.rotations.iter().any(has_begun) {
                continue;
            }
            first_turn.get_or_insert_with(Instant::now);
            let began = cpu_time();
            for rotation in &self.rotations {
                // A group that fails to start counts no time, and that shows in its share.
                let _ = rotation
                    .groups_at(state.step)
                    .try_for_each(EventGroup::disable);
                let _ = rotation
                    .groups_at(state.step + 1)
                    .try_for_each(EventGroup::enable);
            }
            state.step += 1;
            last_change = cpu_time().saturating_sub(began);
        }
    }

    /// Waits until the counters are started, and then for `length`. `None` once they are dropped.
    fn wait_while_running(&self, length: Duration) -> Option<MutexGuard<'_, State>> {
        let changed = &self.state_changed;
        let state = changed.wait_while(self.lock(), |state| !state.is_running && !state.is_dropped);
        let (state, _) = changed
            .wait_timeout_while(state.ok()?, length, |state| !state.is_dropped)
            .ok()?;
        (!state.is_dropped).then_some(state)
    }
}

impl Rotation {
    fn groups_at(&self, step: usize) -> impl Iterator<Item = &EventGroup> {
        self.rounds
            .iter()
            .map(move |round| &*round[step % round.len()])
    }

    fn enabled_ns(&self) -> io::Result<u64> {
        Ok(self.stopwatch.members()[0]
            .read()?
            .unwrap_or_default()
            .enabled)
    }
}

/// Unlike the wall clock, this leaves out time in which the thread was preempted.
fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}
