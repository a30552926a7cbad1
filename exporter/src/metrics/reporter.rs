//! Makes reports on demand, and shares each among those who ask at about the same time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail};
use bytes::Bytes;
use cpucache_sampler::Sampler;

use super::{Encoding, MetricsReport, Pushes, Reload, Usage};
use crate::blocking;
use crate::kubernetes::Watch;

/// A collection that takes longer has outlasted Prometheus's default scrape timeout.
const STUCK: Duration = Duration::from_secs(10);
/// How long a readiness probe waits for a collection: under Kubernetes's default timeout.
const PROBE_WAIT: Duration = Duration::from_millis(800);

/// Collecting and encoding run on another thread, one at a time.
pub struct Reporter {
    pub sampler: Sampler,
    pub pod_watch: Option<Watch>,
    /// Never held while anything blocks.
    status: Mutex<Status>,
    /// `None` before the first collection, and after one that failed.
    latest: Arc<tokio::sync::Mutex<Option<Latest>>>,
}

/// What the exporter's parts record about their own work.
pub struct Status {
    pub reload: Reload,
    pub dropped_connections: u64,
    pub pushes: Option<Pushes>,
    last_collection_succeeded: bool,
    collecting_since: Option<Instant>,
}

struct Latest {
    report: Arc<MetricsReport>,
    bodies: Vec<(Encoding, Bytes)>,
    expires: Instant,
}

impl Reporter {
    /// The least time between two collections.
    pub const SHARED_FOR: Duration = Duration::from_millis(100);

    pub fn new(sampler: Sampler, pod_watch: Option<Watch>) -> Self {
        let status = Status {
            reload: Reload {
                succeeded: true,
                last_success: SystemTime::now(),
            },
            dropped_connections: 0,
            pushes: None,
            last_collection_succeeded: false,
            collecting_since: None,
        };
        Self {
            sampler,
            pod_watch,
            status: Mutex::new(status),
            latest: Arc::default(),
        }
    }

    pub fn record(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status());
    }

    pub async fn report(self: &Arc<Self>) -> anyhow::Result<Arc<MetricsReport>> {
        self.with_current(|latest| Ok(Arc::clone(&latest.report)))
            .await
    }

    /// The current report as the body of a scrape.
    pub async fn body(self: &Arc<Self>, encoding: Encoding) -> anyhow::Result<Bytes> {
        self.with_current(move |latest| latest.body(encoding)).await
    }

    /// Whether a scrape would be answered. It collects only if no collection has succeeded since the last failure.
    pub async fn check(self: &Arc<Self>) -> anyhow::Result<()> {
        let (succeeded, since) = {
            let status = self.status();
            (status.last_collection_succeeded, status.collecting_since)
        };
        if since.is_some_and(|since| since.elapsed() > STUCK) {
            bail!("a collection has taken more than {} s", STUCK.as_secs());
        }
        if !succeeded {
            tokio::time::timeout(PROBE_WAIT, self.report())
                .await
                .context("no collection has succeeded yet")??;
        }
        Ok(())
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn with_current<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Latest) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let mut latest = Arc::clone(&self.latest).lock_owned().await;
        let reporter = Arc::clone(self);
        blocking::run(move || {
            // An expired report is freed first, so that the new one reuses its memory.
            let shared = latest.take().filter(|it| Instant::now() < it.expires);
            let current = shared.map_or_else(|| reporter.collect(), Ok)?;
            work(latest.insert(current))
        })
        .await
    }

    fn collect(&self) -> anyhow::Result<Latest> {
        self.status().collecting_since = Some(Instant::now());
        let snapshot = self.sampler.snapshot();
        let usage = Usage::read().ok();

        let mut status = self.status();
        status.collecting_since = None;
        status.last_collection_succeeded = snapshot.is_ok();
        let report = MetricsReport {
            snapshot: snapshot.context("cannot collect the counts")?,
            usage,
            reload: status.reload,
            dropped_connections: status.dropped_connections,
            pushes: status.pushes,
            pod_watch: self.pod_watch.as_ref().map(Watch::health),
        };
        Ok(Latest {
            report: Arc::new(report),
            bodies: Vec::new(),
            expires: Instant::now() + Self::SHARED_FOR,
        })
    }
}

impl Latest {
    fn body(&mut self, encoding: Encoding) -> anyhow::Result<Bytes> {
        if let Some((_, body)) = self.bodies.iter().find(|(known, _)| *known == encoding) {
            return Ok(body.clone());
        }
        let began = Instant::now();
        let body = Bytes::from(encoding.encode(&self.report)?);
        // Scrapes that queued up meanwhile share this body, however long it took.
        self.expires += began.elapsed();
        self.bodies.push((encoding, body.clone()));
        Ok(body)
    }
}
