//! When to push, and when to try again.
//!
//! Nothing is queued. Sums are cumulative, so the next push that arrives holds all that a lost one did.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use hyper::{HeaderMap, Uri};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep_until, timeout_at};

use super::Settings;
use super::request::{Batch, Export};
use super::resource::{Identity, Resource};
use super::response::Outcome;
use super::transport::{Connection, Connector};
use crate::blocking;
use crate::metrics::{MetricsReport, Pushes, Reporter};
use crate::throttle::Throttle;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// The longest pause that a receiver can ask for.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// How long the last push may hold up the exit.
const LAST_PUSH: Duration = Duration::from_secs(4);
const MAX_MESSAGE_CHARS: usize = 300;

/// Checked and ready to push.
pub struct Pusher {
    settings: Arc<Settings>,
    resource: Arc<Resource>,
    connector: Arc<Connector>,
}

/// Pushes in the background, with one [`Pusher`] after another. Dropping it stops at once.
pub struct Pushing {
    reporter: Arc<Reporter>,
    receiver: Arc<Mutex<Receiver>>,
    /// The task, and the signal for its last push.
    running: Option<(JoinSet<()>, oneshot::Sender<()>)>,
}

/// What is known of the receiver. It outlasts a reload that keeps the endpoint.
#[derive(Default)]
struct Receiver {
    url: Uri,
    /// It asked for no request until then.
    not_before: Option<Instant>,
    /// The last report that it answered in full. Series that are gone since are flagged in the next push.
    last_report: Option<Arc<MetricsReport>>,
}

impl Pusher {
    pub fn new(settings: Settings, identity: &Identity) -> anyhow::Result<Self> {
        let resource = Resource::new(identity, &settings.resource_attributes);
        let settings = Arc::new(settings);
        let connector = Connector::new(Arc::clone(&settings)).context("cannot set up OTLP")?;
        Ok(Self {
            settings,
            resource: Arc::new(resource),
            connector: Arc::new(connector),
        })
    }
}

impl Pushing {
    pub fn new(reporter: Arc<Reporter>) -> Self {
        Self {
            reporter,
            receiver: Arc::default(),
            running: None,
        }
    }

    /// `None` ends the pushes.
    pub fn switch_to(&mut self, pusher: Option<Pusher>) {
        self.running = None;
        let Some(pusher) = pusher else {
            self.receiver = Arc::default();
            self.reporter.record(|status| status.pushes = None);
            return;
        };
        let every = humantime::format_duration(pusher.settings.interval);
        tracing::info!("pushing to {} every {every}", pusher.settings.receiver());
        let mut task = PushTask {
            pusher,
            reporter: Arc::clone(&self.reporter),
            receiver: Arc::clone(&self.receiver),
            failures: Throttle::default(),
            warned: false,
        };
        if task.receiver().url != task.pusher.settings.url {
            *task.receiver() = Receiver {
                url: task.pusher.settings.url.clone(),
                ..Receiver::default()
            };
        }
        task.count(|_| ());
        let (finish, finishing) = oneshot::channel();
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            tokio::select! {
                () = task.push_regularly() => {}
                _ = finishing => task.push_last().await,
            }
        });
        self.running = Some((tasks, finish));
    }

    /// Makes one last push.
    pub async fn finish(self) {
        if let Some((mut task, finish)) = self.running {
            let _ = finish.send(());
            task.join_next().await;
        }
    }
}

struct PushTask {
    pusher: Pusher,
    reporter: Arc<Reporter>,
    receiver: Arc<Mutex<Receiver>>,
    failures: Throttle,
    /// Whether the latest line in the log is about a failure.
    warned: bool,
}

/// What became of one request, after its retries.
enum Delivery {
    Accepted,
    /// Turned down in part or whole. The push's other requests may still be accepted.
    Rejected,
    Abandoned,
}

impl PushTask {
    fn receiver(&self) -> MutexGuard<'_, Receiver> {
        self.receiver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// When the receiver next wants a request.
    fn earliest_request(&self) -> Instant {
        self.receiver().not_before.unwrap_or_else(Instant::now)
    }

    async fn push_regularly(&mut self) {
        let Settings {
            interval,
            push_timeout,
            ..
        } = *self.pusher.settings;
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            sleep_until(self.earliest_request()).await;
            ticks.tick().await;
            let now = Instant::now();
            let complete = timeout_at(now + push_timeout, self.push(now + interval))
                .await
                .unwrap_or_else(|_| {
                    self.warn(&format!(
                        "the push did not finish within {}",
                        humantime::format_duration(push_timeout)
                    ));
                    false
                });
            self.count(|pushes| {
                if complete {
                    pushes.succeeded += 1;
                    pushes.last_success = Some(SystemTime::now());
                } else {
                    pushes.failed += 1;
                }
            });
            if complete && std::mem::take(&mut self.warned) {
                tracing::info!(
                    "pushes to {} succeed again",
                    self.pusher.settings.receiver()
                );
            }
        }
    }

    async fn push_last(&mut self) {
        let deadline = Instant::now() + LAST_PUSH;
        let receiver = self.pusher.settings.receiver();
        // No earlier report may be shared, so that everything up to the signal is in this one.
        let start = self
            .earliest_request()
            .max(Instant::now() + Reporter::SHARED_FOR);
        if start >= deadline {
            tracing::warn!("there is no last push, because {receiver} asked for a longer pause");
            return;
        }
        sleep_until(start).await;
        if timeout_at(deadline, self.push(deadline)).await != Ok(true) {
            tracing::warn!("the last push to {receiver} failed");
        }
    }

    /// Tells whether every point arrived. Retrying is pointless once a fresher push is due, at `superseded`.
    async fn push(&mut self, superseded: Instant) -> bool {
        let report = match self.reporter.report().await {
            Ok(report) => report,
            Err(error) => {
                self.warn(&format!("{error:#}"));
                return false;
            }
        };
        let mut batches = self.encode(Arc::clone(&report));
        let mut connection = None;
        let mut superseded = Some(superseded);
        let mut complete = true;
        while let Some(batch) = batches.recv().await {
            match self.deliver(&batch, &mut connection, superseded).await {
                // Starting over now would starve the later series of a receiver that takes a little at a time.
                Delivery::Accepted => superseded = None,
                Delivery::Rejected => complete = false,
                Delivery::Abandoned => return false,
            }
        }
        self.receiver().last_report = Some(report);
        complete
    }

    /// Encodes on another thread, just ahead of the sending, so that a push is never in memory whole.
    fn encode(&self, report: Arc<MetricsReport>) -> mpsc::Receiver<Batch> {
        let previous = self.receiver().last_report.clone();
        let resource = Arc::clone(&self.pusher.resource);
        let compression = self.pusher.connector.compression_of_batches();
        let (sender, batches) = mpsc::channel(1);
        tokio::task::spawn_blocking(move || {
            let export = Export {
                report: &report,
                previous: previous.as_deref(),
                resource: &resource,
                compression,
            };
            // It fails only when the push was abandoned.
            _ = export.encode(|batch| sender.blocking_send(batch));
        });
        batches
    }

    async fn deliver(
        &mut self,
        batch: &Batch,
        open: &mut Option<Connection>,
        superseded: Option<Instant>,
    ) -> Delivery {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let (message, wait) = match self.send(batch, open).await {
                Outcome::Delivered { rejected, message } => {
                    let sent = open.as_ref().map_or(0, Connection::last_body_bytes);
                    self.count(|pushes| pushes.sent_bytes += sent);
                    return self.delivered(batch, rejected, &message);
                }
                Outcome::Refused(message) => {
                    self.warn(&message);
                    self.count(|pushes| pushes.rejected_points += batch.points);
                    return Delivery::Rejected;
                }
                Outcome::Retry { message, wait } => {
                    (message, wait.unwrap_or_default().min(LONGEST_WAIT))
                }
            };
            self.warn(&message);
            *open = None;
            let now = Instant::now();
            self.receiver().not_before = Some(now + wait);
            let retry = now + wait.max(backoff.mul_f64(0.5 + fastrand::f64()));
            if superseded.is_some_and(|superseded| retry >= superseded) {
                return Delivery::Abandoned;
            }
            sleep_until(retry).await;
            self.count(|pushes| pushes.retries += 1);
            backoff = (backoff * 2).min(LONGEST_WAIT);
        }
    }

    async fn send(&self, batch: &Batch, open: &mut Option<Connection>) -> Outcome {
        let connector = Arc::clone(&self.pusher.connector);
        let connection = match open.take() {
            Some(connection) => Ok(connection),
            None => blocking::run(move || connector.connection()).await,
        };
        match connection {
            Ok(connection) => open.insert(connection).send(batch.body.clone()).await,
            // A certificate and its key are seldom renewed in the same instant.
            Err(error) => Outcome::Retry {
                message: format!("{error:#}"),
                wait: None,
            },
        }
    }

    fn delivered(&mut self, batch: &Batch, rejected: u64, message: &str) -> Delivery {
        let rejected = rejected.min(batch.points);
        self.count(|pushes| {
            pushes.accepted_points += batch.points - rejected;
            pushes.rejected_points += rejected;
        });
        if rejected > 0 {
            self.warn(&format!(
                "{rejected} of {} data points were rejected: {message}",
                batch.points
            ));
            return Delivery::Rejected;
        }
        if !message.is_empty() {
            let message = fit_for_log(message, &self.pusher.settings.headers);
            self.failures.warn(format_args!(
                "{} warns: {message}",
                self.pusher.settings.receiver()
            ));
        }
        Delivery::Accepted
    }

    fn count(&self, change: impl FnOnce(&mut Pushes)) {
        self.reporter
            .record(|status| change(status.pushes.get_or_insert_default()));
    }

    fn warn(&mut self, cause: &str) {
        let (receiver, cause) = (
            self.pusher.settings.receiver(),
            fit_for_log(cause, &self.pusher.settings.headers),
        );
        self.warned |= self
            .failures
            .warn(format_args!("cannot push to {receiver}: {cause}"));
    }
}

/// A receiver's message may repeat the token that it was sent, and hold anything else.
fn fit_for_log(message: &str, headers: &HeaderMap) -> String {
    let values: Vec<_> = headers
        .values()
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .collect();
    let mut secrets: Vec<_> = values
        .iter()
        .flat_map(|value| value.split_whitespace())
        .filter(|w| w.len() > 3)
        .collect();
    // One secret may be part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let message = secrets.iter().fold(message.to_owned(), |message, secret| {
        message.replace(secret, "***")
    });
    message
        .trim()
        .chars()
        .take(MAX_MESSAGE_CHARS)
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect()
}
