//! The handle that callers hold, and the thread that keeps up with the kernel between their calls.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};

use crate::engine::Engine;
use crate::{Error, Settings, Snapshot};

/// Any process can ring the doorbell, so it is answered no more often than this.
const SHORTEST_TICK: Duration = Duration::from_millis(5);
const AFTER_ERROR: Duration = Duration::from_secs(10);
const DOORBELL: u64 = 0;
const STOP: u64 = 1;

/// Counts the events of the processes that its settings select, until it is dropped.
///
/// It needs CAP_BPF and CAP_PERFMON, and Linux 5.10 or later with BTF.
///
/// ```
/// use cpucache_sampler::{Error, Rule, Sampler, Settings, Template};
///
/// let rule = Rule { pids: vec![std::process::id()], ..Rule::named(Template::fixed("me")) };
/// match Sampler::start(Settings { rules: vec![rule], ..Settings::default() }) {
///     Ok(sampler) => assert_eq!(sampler.snapshot()?.targets[0].processes, 1),
///     Err(error @ Error::MissingCapabilities(_)) => eprintln!("{error}"),
///     Err(error) => return Err(error),
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct Sampler {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    engine: Mutex<Engine>,
    wakeups: OwnedFd,
    stop: OwnedFd,
}

impl Sampler {
    /// Loads the eBPF programs, finds the running processes, and starts every count at zero.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let engine = Mutex::new(Engine::start(settings)?);
        let failed = Error::kernel("start the sampler's thread");
        let share = || {
            let wakeups = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let stop = eventfd(0, EventfdFlags::CLOEXEC)?;
            epoll::add(&wakeups, &stop, EventData::new_u64(STOP), EventFlags::IN)?;
            Ok(Arc::new(Shared {
                engine,
                wakeups,
                stop,
            }))
        };
        let shared = share().map_err(&failed)?;
        shared.listen(&shared.engine())?;
        let for_thread = shared.clone();
        let thread = thread::Builder::new()
            .name("sampler".into())
            .spawn(move || for_thread.keep_up());
        Ok(Self {
            shared,
            thread: Some(thread.map_err(&failed)?),
        })
    }

    /// Settles the counters of every CPU, and returns all totals.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.shared.engine().snapshot()
    }

    /// Changes the settings. Targets and measures that stay keep their totals, and unusable settings change nothing.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), Error> {
        let mut engine = self.shared.engine();
        if engine.reconfigure(settings)? {
            self.shared.listen(&engine)
        } else {
            Ok(())
        }
    }

    /// Leaves the hardware counters to other tools for a while. Nothing is estimated for that time.
    pub fn release_counters(&self, duration: Duration) {
        if let Err(error) = self.shared.engine().release_counters(duration) {
            tracing::error!(
                error = &error as &dyn std::error::Error,
                "cannot release the hardware counters"
            );
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if rustix::io::write(&self.shared.stop, &1u64.to_ne_bytes()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

impl Shared {
    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.engine.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Edge-triggered: the ring is readable whenever it holds anything, but wakes its reader only when asked to.
    fn listen(&self, engine: &Engine) -> Result<(), Error> {
        epoll::add(
            &self.wakeups,
            engine.doorbell(),
            EventData::new_u64(DOORBELL),
            EventFlags::IN | EventFlags::ET,
        )
        .map_err(Error::kernel("watch the ring of reports"))
    }

    fn keep_up(&self) {
        let mut events = Vec::with_capacity(2);
        loop {
            let outcome = self.engine().tick();
            let ticked = Instant::now();
            let pause = outcome.unwrap_or_else(|error| {
                tracing::error!(
                    error = &error as &dyn std::error::Error,
                    "cannot keep up with the kernel"
                );
                AFTER_ERROR
            });
            events.clear();
            // A signal only makes the next tick early.
            let _ = epoll::wait(
                &self.wakeups,
                rustix::buffer::spare_capacity(&mut events),
                pause.try_into().ok().as_ref(),
            );
            if events.iter().any(|event| { event.data }.u64() == STOP) {
                return;
            }
            thread::sleep(SHORTEST_TICK.saturating_sub(ticked.elapsed()));
        }
    }
}
