//! Learns the names of this node's pods from the API server.

mod pod;
#[cfg(test)]
mod tests;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use cpucache_sampler::{PodDirectory, Rule};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::blocking;

/// The flags that turn the pod watch on.
#[derive(Debug, Default, clap::Args)]
#[group(id = "kubernetes")]
pub struct Args {
    /// Name containers after the pods of this Kubernetes node. The Helm chart sets it
    #[arg(long = "kubernetes.node-name", env = "CPUCACHE_NODE_NAME", value_name = "NAME", value_parser = node_name)]
    pub node_name: Option<String>,

    /// How to reach the API server from outside a pod [default: the pod's service account]
    #[arg(
        long = "kubernetes.kubeconfig",
        value_name = "FILE",
        requires = "node_name"
    )]
    pub kubeconfig: Option<PathBuf>,
}

impl Args {
    /// Refuses rules that could match nothing without the watch.
    pub fn check(&self, rules: &[Rule]) -> anyhow::Result<()> {
        ensure!(
            self.node_name.is_some() || !rules.iter().any(Rule::needs_pods),
            "a target has a `kubernetes` selector, but no pods are being watched\n  \
             Name this node with --kubernetes.node-name or CPUCACHE_NODE_NAME."
        );
        Ok(())
    }
}

/// A running watch of one node's pods. Dropping it ends the watch.
#[derive(Debug)]
pub struct Watch {
    node: String,
    pods: PodDirectory,
    health: SharedHealth,
    task: AbortHandle,
}

/// How the watch is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Health {
    /// Whether changes to pods are arriving now.
    pub connected: bool,
    /// Lists and watches that have failed.
    pub errors: u64,
}

#[derive(Clone, Debug, Default)]
struct SharedHealth(Arc<Mutex<Health>>);

/// Starts the watch in the background, if a node is named. An API server that is away is no error.
pub async fn start(args: &Args) -> anyhow::Result<Option<Watch>> {
    let Some(node) = args.node_name.clone() else {
        return Ok(None);
    };
    // A kubeconfig that cannot work stops the start.
    client(args.kubeconfig.clone()).await?;
    let (pods, health) = (PodDirectory::default(), SharedHealth::default());
    let watcher = watch::Watcher::new(
        args.kubeconfig.clone(),
        node.clone(),
        pods.clone(),
        health.clone(),
    );
    Ok(Some(Watch {
        node,
        pods,
        health,
        task: tokio::spawn(watcher.run()).abort_handle(),
    }))
}

impl Watch {
    /// The node's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// The directory that the watch keeps current.
    pub fn pods(&self) -> PodDirectory {
        self.pods.clone()
    }

    /// How the watch is doing.
    pub fn health(&self) -> Health {
        self.health.with(|health| *health)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl SharedHealth {
    fn with<T>(&self, action: impl FnOnce(&mut Health) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Reads the credentials afresh, which may mean running a plugin.
async fn client(kubeconfig: Option<PathBuf>) -> anyhow::Result<kube::Client> {
    blocking::run(move || Handle::current().block_on(read_client(kubeconfig.as_deref()))).await
}

async fn read_client(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let mut config = match kubeconfig {
        Some(path) => {
            let read = async {
                kube::Config::from_custom_kubeconfig(
                    Kubeconfig::read_from(path)?,
                    &KubeConfigOptions::default(),
                )
                .await
            };
            read.await
                .with_context(|| format!("cannot use the kubeconfig {}", path.display()))?
        }
        None => kube::Config::incluster().context(
            "cannot find the Kubernetes API server: in a pod, mount the service account's token; \
             elsewhere, pass --kubernetes.kubeconfig",
        )?,
    };
    // The watcher has its own backoff, and counts each failure.
    config.default_retry = false;
    kube::Client::try_from(config).context("cannot set up the Kubernetes client")
}

/// The kubelet lowers a host name in the same way. Other characters would change the field selector's meaning.
fn node_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_ascii_lowercase();
    let is_valid = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    is_valid
        .then_some(name)
        .ok_or("a node's name has letters, digits, `-` and `.`, as `kubectl get nodes` shows it")
}
