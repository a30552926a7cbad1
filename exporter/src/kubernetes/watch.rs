//! Lists this node's pods, follows their changes, and starts over after a failure.
//!
//! kube's own watcher is silent when it reconnects, so it cannot tell whether the names are current.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use cpucache_sampler::{Pod, PodDirectory};
use futures_util::StreamExt;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use tokio::time::{Instant, sleep, timeout};
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, info, warn};

use super::SharedHealth;
use super::pod::{PodList, PodObject};

const PODS: &str = "/api/v1/pods";
/// The server ends each watch after this long, so a longer silence means that the connection is dead.
const WATCH_SECONDS: u32 = 120;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch that ends sooner has failed, even without an error.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// An outage is logged when it begins, and then about every ten minutes.
const FAILURES_PER_WARNING: u32 = 30;
const GONE: u16 = 410;

pub struct Watcher {
    kubeconfig: Option<PathBuf>,
    node: String,
    pods: PodDirectory,
    health: SharedHealth,
    /// Fresh starts since a watch last held.
    attempts: u32,
    /// Those of them that followed a failure.
    failures: u32,
    /// Whether the latest line in the log says that the watch works.
    announced: bool,
}

impl Watcher {
    pub fn new(
        kubeconfig: Option<PathBuf>,
        node: String,
        pods: PodDirectory,
        health: SharedHealth,
    ) -> Self {
        Self {
            kubeconfig,
            node,
            pods,
            health,
            attempts: 0,
            failures: 0,
            announced: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            if let Err(error) = self.follow().await {
                self.report(&error);
            }
            sleep(pause(self.attempts)).await;
            self.attempts += 1;
        }
    }

    /// Returns `Ok` when the server has forgotten our place, which is routine.
    async fn follow(&mut self) -> anyhow::Result<()> {
        // A client certificate that was rotated is refused once it expires, and the next attempt reads the new one.
        let client = super::client(self.kubeconfig.clone()).await?;
        let mut version = self.list(&client).await.context("cannot list pods")?;
        loop {
            let began = Instant::now();
            let ending = self.watch(&client, version).await;
            let held = began.elapsed() >= SHORTEST_WATCH;
            if held && self.health.with(|health| health.connected) {
                self.attempts = 0;
                self.failures = 0;
            }
            let Some(reached) = ending.context("cannot watch pods")? else {
                return Ok(());
            };
            ensure!(held, "the API server closed the watch at once");
            version = reached;
        }
    }

    async fn list(&self, client: &kube::Client) -> anyhow::Result<String> {
        // Any version will do, and comes from the server's cache: every node asks at once after an outage.
        let request =
            Request::new(PODS).list(&ListParams::default().fields(&self.selector()).match_any())?;
        // `Client::request` would log a whole answer that it cannot parse, with the pods' environments.
        let text = quietly(ANSWER_TIMEOUT, client.request_text(request)).await??;
        let list: PodList = serde_json::from_str(&text)?;
        let pods: Vec<Pod> = list.items.into_iter().flatten().map(Pod::from).collect();
        self.pods
            .retain(|uid| pods.iter().any(|pod| pod.uid == uid));
        pods.into_iter().for_each(|pod| self.pods.upsert(pod));
        Ok(list.metadata.resource_version)
    }

    /// Applies the changes after `version`. Returns where to resume, if that is possible.
    async fn watch(
        &mut self,
        client: &kube::Client,
        mut version: String,
    ) -> anyhow::Result<Option<String>> {
        let parameters = WatchParams::default()
            .fields(&self.selector())
            .timeout(WATCH_SECONDS);
        let request = Request::new(PODS).watch(&parameters, &version)?;
        let events = quietly(ANSWER_TIMEOUT, client.request_events::<PodObject>(request)).await??;
        let mut events = pin!(events);
        self.health.with(|health| health.connected = true);
        if !std::mem::replace(&mut self.announced, true) {
            info!("watching the pods of node {}", self.node);
        }
        let silence = Duration::from_secs(WATCH_SECONDS.into()) + ANSWER_TIMEOUT;
        while let Some(event) = quietly(silence, events.next()).await? {
            match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    version.clone_from(&object.metadata.resource_version);
                    self.pods.upsert(object.into());
                }
                WatchEvent::Deleted(object) => {
                    version.clone_from(&object.metadata.resource_version);
                    let pod = Pod::from(object);
                    let uid = pod.uid.clone();
                    // Its last status may be the only one that names a brief container.
                    self.pods.upsert(pod);
                    self.pods.remove(&uid);
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) if status.code == GONE => return Ok(None),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        Ok(Some(version))
    }

    fn selector(&self) -> String {
        format!("spec.nodeName={}", self.node)
    }

    fn report(&mut self, error: &anyhow::Error) {
        self.health.with(|health| {
            health.connected = false;
            health.errors += 1;
        });
        if self.failures.is_multiple_of(FAILURES_PER_WARNING) {
            self.announced = false;
            warn!(
                "{}. Known pods keep their names, and new ones wait for theirs.",
                describe(error)
            );
        }
        self.failures += 1;
    }
}

/// kube's errors each repeat their cause, so the first and the last say it all.
fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.is_forbidden() => {
            format!(
                "{error}: {}. Grant `list` and `watch` on pods in a ClusterRole",
                status.message
            )
        }
        Some(kube::Error::Api(status)) => {
            format!("{error}: status {}: {:.200}", status.code, status.message)
        }
        _ if error.chain().len() == 1 => error.to_string(),
        _ => format!("{error}: {}", error.root_cause()),
    }
}

/// Awaits a call into kube without its log, which has a line for every failed attempt.
async fn quietly<T>(limit: Duration, call: impl Future<Output = T>) -> anyhow::Result<T> {
    let answer = timeout(limit, call.with_subscriber(Dispatch::none())).await;
    answer
        .ok()
        .with_context(|| format!("the API server was silent for {} s", limit.as_secs()))
}

/// Doubles with each attempt. The jitter keeps a fleet from returning all at once.
fn pause(attempts: u32) -> Duration {
    FIRST_PAUSE
        .saturating_mul(2u32.saturating_pow(attempts))
        .min(LONGEST_PAUSE)
        .mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_limit() {
        assert!((FIRST_PAUSE / 2..=FIRST_PAUSE).contains(&pause(0)));
        assert!((FIRST_PAUSE * 4..=FIRST_PAUSE * 8).contains(&pause(3)));
        for attempts in [7, 31, 32, u32::MAX] {
            assert!((LONGEST_PAUSE / 2..=LONGEST_PAUSE).contains(&pause(attempts)));
        }
    }
}
