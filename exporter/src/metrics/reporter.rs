//! Makes reports on demand, and shares each among those who ask at about the same time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use bytes::Bytes;
use cpucache_sampler::Sampler;

use super::{Encoding, Pushes, Reload, Report, Usage};
use crate::kubernetes::Watch;

/// Collecting and encoding block the caller. They take milliseconds, and a thread of their own would only add memory.
pub struct Reporter {
    pub sampler: Sampler,
    pub pod_watch: Option<Watch>,
    state: Mutex<State>,
}

struct State {
    status: Status,
    /// `None` before the first collection, and after one that failed.
    latest: Option<Latest>,
}

/// What the exporter's parts record about their own work.
pub struct Status {
    pub reload: Reload,
    pub dropped_connections: u64,
    pub pushes: Option<Pushes>,
}

struct Latest {
    report: Arc<Report>,
    bodies: Vec<(Encoding, Bytes)>,
    expires: Instant,
}

impl Reporter {
    /// The least time between two collections.
    pub const SHARED_FOR: Duration = Duration::from_millis(100);

    pub fn new(sampler: Sampler, pod_watch: Option<Watch>) -> Self {
        let reload = Reload {
            succeeded: true,
            last_success: SystemTime::now(),
        };
        let status = Status {
            reload,
            dropped_connections: 0,
            pushes: None,
        };
        Self {
            sampler,
            pod_watch,
            state: Mutex::new(State {
                status,
                latest: None,
            }),
        }
    }

    pub fn record(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.state().status);
    }

    pub fn report(&self) -> anyhow::Result<Arc<Report>> {
        Ok(Arc::clone(&self.current(&mut self.state())?.report))
    }

    /// The current report as the body of a scrape.
    pub fn body(&self, encoding: Encoding) -> anyhow::Result<Bytes> {
        let mut state = self.state();
        let latest = self.current(&mut state)?;
        if let Some((_, body)) = latest.bodies.iter().find(|(known, _)| *known == encoding) {
            return Ok(body.clone());
        }
        let began = Instant::now();
        let body = Bytes::from(encoding.encode(&latest.report)?);
        // Scrapes that queued up meanwhile share this body, however long it took.
        latest.expires += began.elapsed();
        latest.bodies.push((encoding, body.clone()));
        Ok(body)
    }

    /// Collects only if nothing has been collected yet, or the last attempt failed.
    pub fn check(&self) -> anyhow::Result<()> {
        let mut state = self.state();
        if state.latest.is_none() {
            self.current(&mut state)?;
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn current<'a>(&self, state: &'a mut State) -> anyhow::Result<&'a mut Latest> {
        // An expired report is freed first, so that the new one reuses its memory.
        if let Some(latest) = state
            .latest
            .take()
            .filter(|latest| Instant::now() < latest.expires)
        {
            return Ok(state.latest.insert(latest));
        }
        let report = Arc::new(Report {
            snapshot: self
                .sampler
                .snapshot()
                .context("cannot collect the counts")?,
            usage: Usage::read().ok(),
            reload: state.status.reload,
            dropped_connections: state.status.dropped_connections,
            pushes: state.status.pushes,
            pod_watch: self.pod_watch.as_ref().map(Watch::health),
        });
        Ok(state.latest.insert(Latest {
            report,
            bodies: Vec::new(),
            expires: Instant::now() + Self::SHARED_FOR,
        }))
    }
}
