//! `cpucache serve`: the exporter, from its start through its signals to its exit.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use cpucache_sampler::{Sampler, Settings};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use crate::kubernetes::{self, Watch};
use crate::metrics::Reporter;
use crate::otlp::{self, Identity, Pusher, Pushing};
use crate::{config, footprint, privileges, web};

const RELEASE: Duration = Duration::from_mins(10);

const AFTER_HELP: &str = "\
Examples:
  sudo cpucache serve                    every process, on http://127.0.0.1:10164/metrics
  sudo cpucache serve --config config.yaml --web.listen-address :10164 --web.config.file web.yaml
  sudo OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4318 cpucache serve --web.disable

Signals:
  SIGHUP   reload the configuration; a bad file leaves the old one running
  SIGUSR1  hand the hardware counters to other tools for ten minutes
  SIGTERM  make a last OTLP push, and exit";

/// Count every process's cache misses, for Prometheus to scrape or OTLP to push
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Which processes to follow and what to count [default: every process, by name]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    web: web::Args,

    #[command(flatten)]
    kubernetes: kubernetes::Args,
}

/// The configuration, checked against the flags and the environment.
struct Loaded {
    sampler: Settings,
    otlp: Option<otlp::Settings>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    footprint::keep_heap_trimmable();
    let loaded = args.load()?;
    let listeners = web::Listeners::bind(&args.web)?;

    let mut files = listeners.files();
    files.extend(
        args.config
            .iter()
            .chain(&args.kubernetes.kubeconfig)
            .cloned(),
    );
    files.extend(loaded.otlp.iter().flat_map(otlp::Settings::files));
    privileges::drop_unneeded(&files)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve(&args, loaded, listeners));
    // Without waiting for a name lookup or a password check.
    runtime.shutdown_background();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(args: &Args, loaded: Loaded, listeners: web::Listeners) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let (mut reload, mut release) = (
        signal(SignalKind::hangup())?,
        signal(SignalKind::user_defined1())?,
    );

    let pod_watch = kubernetes::start(&args.kubernetes).await?;
    let identity = Identity {
        host_name: rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned(),
        kubernetes_node: pod_watch.as_ref().map(|watch| watch.node().to_owned()),
        port: listeners.port(),
    };
    let pusher = loaded
        .otlp
        .map(|settings| Pusher::new(settings, &identity))
        .transpose()?;
    let sampler = Sampler::start(Settings {
        pods: pod_watch.as_ref().map(Watch::pods),
        ..loaded.sampler
    })?;
    let reporter = Arc::new(Reporter::new(sampler, pod_watch));
    let mut pushing = pusher.map(|pusher| pusher.start(Arc::clone(&reporter)));
    let server = listeners.serve(Arc::clone(&reporter))?;
    footprint::unmap_start_up_code();

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = release.recv() => {
                info!("releasing the hardware counters for {}", humantime::format_duration(RELEASE));
                reporter.sampler.release_counters(RELEASE);
            }
            _ = reload.recv() => {
                let outcome = reconfigure(args, &identity, &reporter, &mut pushing);
                reporter.record(|status| status.reload.succeeded = outcome.is_ok());
                match outcome {
                    Ok(()) => info!("configuration reloaded"),
                    Err(cause) => error!("cannot reload the configuration, so the old one stays: {cause:#}"),
                }
            }
        }
    }
    info!("stopping");
    tokio::join!(server.stop(), async {
        if let Some(pushing) = pushing {
            pushing.finish().await;
        }
    });
    Ok(())
}

/// Changes nothing unless all of it succeeds.
fn reconfigure(
    args: &Args,
    identity: &Identity,
    reporter: &Arc<Reporter>,
    pushing: &mut Option<Pushing>,
) -> anyhow::Result<()> {
    let loaded = args.load()?;
    let pusher = loaded
        .otlp
        .map(|settings| Pusher::new(settings, identity))
        .transpose()?;
    reporter.sampler.reconfigure(Settings {
        pods: reporter.pod_watch.as_ref().map(Watch::pods),
        ..loaded.sampler
    })?;
    reporter.record(|status| {
        status.reload.last_success = SystemTime::now();
        status.pushes.take_if(|_| pusher.is_none());
    });
    *pushing = pusher.map(|pusher| pusher.start(Arc::clone(reporter)));
    Ok(())
}

impl Args {
    fn load(&self) -> anyhow::Result<Loaded> {
        let config = config::load(self.config.as_deref())?;
        let otlp = otlp::Settings::resolve(config.otlp.as_ref())?;
        ensure!(
            !self.web.disable || otlp.is_some(),
            "with --web.disable and no OTLP endpoint, the metrics would go nowhere\n  \
             Set `otlp.endpoint` in the configuration, or OTEL_EXPORTER_OTLP_ENDPOINT."
        );
        self.kubernetes.check(&config.sampler.rules)?;
        Ok(Loaded {
            sampler: config.sampler,
            otlp,
        })
    }
}
