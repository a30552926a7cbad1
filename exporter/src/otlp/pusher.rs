//! When to push, and when to try again.
//!
//! Nothing is queued. Sums are cumulative, so the next push that arrives holds all that a lost one did.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use hyper::HeaderMap;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, sleep, sleep_until, timeout, timeout_at};

use super::Settings;
use super::request::{self, Batch};
use super::resource::{Identity, Resource};
use super::response::Outcome;
use super::transport::{Connection, Connector};
use crate::metrics::{Pushes, Reporter};
use crate::throttle::Throttle;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// The longest that a receiver can ask to be left alone.
const LONGEST_WAIT: Duration = Duration::from_mins(10);
/// How long the last push may hold up the exit.
const LAST_PUSH: Duration = Duration::from_secs(4);
const MAX_MESSAGE_CHARS: usize = 300;

/// Checked and ready to push.
pub struct Pusher {
    settings: Arc<Settings>,
    resource: Resource,
    connector: Connector,
}

/// Pushes in the background. Dropping it stops at once.
pub struct Pushing {
    task: JoinSet<()>,
    finish: oneshot::Sender<()>,
}

impl Pusher {
    pub fn new(settings: Settings, identity: &Identity) -> anyhow::Result<Self> {
        let (resource, settings) = (
            Resource::new(identity, &settings.resource_attributes),
            Arc::new(settings),
        );
        let connector = Connector::new(Arc::clone(&settings)).context("cannot set up OTLP")?;
        Ok(Self {
            settings,
            resource,
            connector,
        })
    }

    pub fn start(self, reporter: Arc<Reporter>) -> Pushing {
        let every = humantime::format_duration(self.settings.interval);
        tracing::info!("pushing to {} every {every}", self.settings.receiver());
        let mut run = Run {
            pusher: self,
            reporter,
            not_before: Instant::now(),
            failures: Throttle::default(),
            warned: false,
        };
        run.count(|_| ());
        let (finish, finishing) = oneshot::channel();
        let mut task = JoinSet::new();
        task.spawn(async move {
            tokio::select! {
                () = run.push_regularly() => {}
                _ = finishing => run.push_last().await,
            }
        });
        Pushing { task, finish }
    }
}

impl Pushing {
    /// Makes one last push.
    pub async fn finish(mut self) {
        let _ = self.finish.send(());
        self.task.join_next().await;
    }
}

struct Run {
    pusher: Pusher,
    reporter: Arc<Reporter>,
    /// The receiver asked for quiet until then.
    not_before: Instant,
    failures: Throttle,
    /// Whether the log's last word is of a failure.
    warned: bool,
}

/// What became of one request, after its retries.
enum Delivery {
    Accepted,
    /// Turned down in part or whole. The push's other requests may fare better.
    Rejected,
    Abandoned,
}

impl Run {
    async fn push_regularly(&mut self) {
        let Settings {
            interval,
            push_timeout,
            ..
        } = *self.pusher.settings;
        let mut ticks = tokio::time::interval(interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            sleep_until(self.not_before).await;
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
                    (pushes.succeeded, pushes.last_success) =
                        (pushes.succeeded + 1, Some(SystemTime::now()));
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
        // So that no earlier report is shared: everything up to the signal is in this one.
        sleep(Reporter::SHARED_FOR).await;
        if timeout(LAST_PUSH, self.push(deadline)).await != Ok(true) {
            tracing::warn!(
                "the last push to {} failed",
                self.pusher.settings.receiver()
            );
        }
    }

    /// Tells whether every point arrived. Retrying is pointless once a fresher push is due, at `superseded`.
    async fn push(&mut self, superseded: Instant) -> bool {
        let Pusher {
            settings, resource, ..
        } = &self.pusher;
        let encode = |report: Arc<_>| {
            Ok(request::encode(
                &report,
                resource,
                settings.protocol,
                settings.compression,
            )?)
        };
        let batches = match self.reporter.report().and_then(encode) {
            Ok(batches) => batches,
            Err(error) => {
                self.warn(&format!("{error:#}"));
                return false;
            }
        };
        let (mut connection, mut superseded, mut complete) = (None, Some(superseded), true);
        for batch in batches {
            match self.deliver(&batch, &mut connection, superseded).await {
                // Starting over now would starve the later series of a receiver that takes a little at a time.
                Delivery::Accepted => superseded = None,
                Delivery::Rejected => complete = false,
                Delivery::Abandoned => return false,
            }
        }
        complete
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
            self.not_before = Instant::now() + wait;
            let retry = self
                .not_before
                .max(Instant::now() + backoff.mul_f64(0.5 + fastrand::f64()));
            if superseded.is_some_and(|superseded| retry >= superseded) {
                return Delivery::Abandoned;
            }
            sleep_until(retry).await;
            self.count(|pushes| pushes.retries += 1);
            backoff = (backoff * 2).min(LONGEST_WAIT);
        }
    }

    async fn send(&self, batch: &Batch, open: &mut Option<Connection>) -> Outcome {
        match open
            .take()
            .map_or_else(|| self.pusher.connector.connection(), Ok)
        {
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
            pushes.sent_bytes += batch.body.len() as u64;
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

/// A receiver's words may repeat the token that it was sent, and hold anything else.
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
