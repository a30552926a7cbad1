//! The handle that callers hold, and the thread that owns the engine.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use crate::engine::{Engine, Reloader};
use crate::{Container, Error, Settings, Snapshot};

/// Any process can make the kernel side ask for a tick, so that is answered no more often than this.
const SHORTEST_TICK: Duration = Duration::from_millis(5);
const AFTER_ERROR: Duration = Duration::from_secs(10);

/// Counts the events of the processes that its settings select, until it is dropped.
///
/// It needs CAP_BPF and CAP_PERFMON, and Linux 5.10 or later with BTF. On a large machine, or on Linux 5.10, call
/// [`raise_limits`](crate::raise_limits) first. It works on a thread of its own, and its methods wait for that thread.
///
/// ```
/// use cpucache_sampler::{Error, Rule, Sampler, Settings, Template};
///
/// let me = std::process::id();
/// let rule = Rule { pids: vec![me], ..Rule::named(Template::fixed("me")) };
/// cpucache_sampler::raise_limits();
/// match Sampler::start(Settings { rules: vec![rule], ..Settings::default() }) {
///     Ok(sampler) => {
///         assert_eq!(sampler.snapshot()?.targets[0].processes, 1);
///         assert_eq!(&*sampler.memberships(&[me])?[&me].target, "me");
///     }
///     Err(error @ Error::MissingCapabilities(_)) => eprintln!("{error}"),
///     Err(error) => return Err(error),
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct Sampler {
    requests: Sender<Request>,
    /// Written after each request.
    pending: Arc<OwnedFd>,
    reloader: Mutex<Reloader>,
    thread: Option<JoinHandle<()>>,
}

/// Where a process counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// The target's name, as in a snapshot.
    pub target: Arc<str>,
    /// The container that it runs in, with its pod and namespace.
    pub container: Option<Arc<Container>>,
}

/// Room on the PMU, which the sampler takes back when this is dropped.
#[must_use]
pub struct Reservation<'a>(&'a Sampler);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.call(|owner| owner.engine.reserve_counter(None)) {
            tracing::error!(
                error = &error as &dyn std::error::Error,
                "cannot take a hardware counter back"
            );
        }
    }
}

enum Request {
    Run(Box<dyn FnOnce(&mut EngineThread) + Send>),
    Stop,
}

struct EngineThread {
    engine: Engine,
    /// An epoll instance for the ring, which is readable whenever it holds anything: only its edges are wake-ups.
    wakeups: OwnedFd,
    next_tick: Instant,
}

impl Sampler {
    /// Loads the eBPF programs, finds the running processes, and starts every count at zero.
    pub fn start(settings: Settings) -> Result<Self, Error> {
        // Whoever lists pids has found them in this namespace.
        let looks_for_processes = settings.rules.iter().any(|rule| rule.pids.is_empty());
        let (reloader, engine) = Reloader::start(settings)?;
        if looks_for_processes && let Some(warning) = crate::pid_namespace_warning() {
            tracing::warn!("{warning}");
        }
        let start = || -> io::Result<Self> {
            let pending = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
            let (requests, receiver) = mpsc::channel();
            let owner = EngineThread {
                engine,
                wakeups: epoll::create(epoll::CreateFlags::CLOEXEC)?,
                next_tick: Instant::now(),
            };
            owner.listen()?;
            let signal = pending.clone();
            let thread = thread::Builder::new()
                .name("sampler".into())
                .spawn(move || owner.run(&receiver, &signal))?;
            Ok(Self {
                requests,
                pending,
                reloader: reloader.into(),
                thread: Some(thread),
            })
        };
        start().map_err(Error::kernel("start the sampler's thread"))
    }

    /// Settles the counters of every CPU, and returns all totals.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.call(|owner| owner.engine.snapshot())
    }

    /// The target and container of each of these processes that is followed. One that has exited stays for ten
    /// seconds at least.
    pub fn memberships(&self, pids: &[u32]) -> Result<HashMap<u32, Membership>, Error> {
        let pids = pids.to_vec();
        self.call(move |owner| owner.engine.memberships(&pids))
    }

    /// Changes the settings. Targets and measures that stay keep their totals, and unusable settings change nothing.
    ///
    /// The slow part runs on the calling thread, so other threads get snapshots meanwhile.
    pub fn reconfigure(&self, settings: Settings) -> Result<(), Error> {
        let mut reloader = self.reloader.lock().unwrap_or_else(PoisonError::into_inner);
        let programs = self.call(|owner| Ok(owner.engine.programs()))?;
        reloader.reload(settings, programs, |reload| {
            self.call(|owner| {
                let outcome = owner.engine.reload(reload);
                owner.next_tick = Instant::now();
                outcome.and(
                    owner
                        .listen()
                        .map_err(Error::kernel("watch the ring of reports")),
                )
            })
        })
    }

    /// Leaves the hardware counters to other tools for a while. Nothing is estimated for that time.
    pub fn release_counters(&self, duration: Duration) {
        if let Err(error) = self.call(move |owner| owner.engine.release_counters(duration)) {
            tracing::error!(
                error = &error as &dyn std::error::Error,
                "cannot release the hardware counters"
            );
        }
    }

    /// Leaves room on each CPU's PMU for an [event](cpucache_pmu::event) that the caller will open, until the result
    /// is dropped. The counters that are exact then stay so. If that cannot be, the two share the PMU in turns.
    ///
    /// There is one reservation at a time: a later one replaces it.
    pub fn reserve_counter(&self, event: &str) -> Result<Reservation<'_>, Error> {
        let event = event.to_owned();
        self.call(move |owner| owner.engine.reserve_counter(Some(&event)))?;
        Ok(Reservation(self))
    }

    /// Runs `work` on the engine's thread, and waits for its result.
    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut EngineThread) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.send(Request::Run(Box::new(move |owner| {
            drop(sender.send(work(owner)))
        })));
        receiver.recv().map_err(Error::kernel(
            "reach the sampler's thread, which has panicked",
        ))?
    }

    /// If the thread is gone, the request is dropped, and whoever waits for its result learns so.
    fn send(&self, request: Request) {
        if self.requests.send(request).is_ok() {
            _ = rustix::io::write(&self.pending, &1u64.to_ne_bytes());
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.send(Request::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

impl EngineThread {
    fn run(mut self, requests: &Receiver<Request>, pending: &OwnedFd) {
        let mut ticked = Instant::now();
        loop {
            match requests.try_recv() {
                Ok(Request::Run(work)) => work(&mut self),
                Ok(Request::Stop) => return,
                Err(_) => {
                    if self.wait(pending) {
                        self.next_tick = self.next_tick.min(ticked + SHORTEST_TICK);
                    }
                }
            }
            if Instant::now() >= self.next_tick {
                let pause = self.engine.tick().unwrap_or_else(|error| {
                    tracing::error!(
                        error = &error as &dyn std::error::Error,
                        "cannot keep up with the kernel"
                    );
                    AFTER_ERROR
                });
                ticked = Instant::now();
                self.next_tick = ticked + pause;
            }
        }
    }

    /// Waits for a request, the next tick or the kernel side. Returns whether the kernel side wants a tick.
    fn wait(&self, pending: &OwnedFd) -> bool {
        let pause = self.next_tick.saturating_duration_since(Instant::now());
        let mut sources = vec![PollFd::new(pending, PollFlags::IN)];
        // With a tick so near, a flood of wake-ups would only keep this thread spinning.
        sources.extend((pause > SHORTEST_TICK).then(|| PollFd::new(&self.wakeups, PollFlags::IN)));
        // A signal only ends the wait early.
        _ = poll(&mut sources, pause.try_into().ok().as_ref());
        if !sources[0].revents().is_empty() {
            _ = rustix::io::read(pending, &mut [0; 8]);
        }
        let mut events = Vec::with_capacity(1);
        let at_once = Duration::ZERO.try_into().ok();
        epoll::wait(
            &self.wakeups,
            rustix::buffer::spare_capacity(&mut events),
            at_once.as_ref(),
        )
        .is_ok_and(|count| count > 0)
    }

    /// A ring leaves the epoll instance when its kernel side is dropped.
    fn listen(&self) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::ET;
        match epoll::add(
            &self.wakeups,
            self.engine.wakeup(),
            EventData::new_u64(0),
            flags,
        ) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
