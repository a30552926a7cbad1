//! `cpucache serve`: the exporter, from its start through its signals to its exit.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::ensure;
use cpucache_sampler::{Sampler, Settings};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info};

use crate::kubernetes::{self, Watch};
use crate::metrics::Reporter;
use crate::otlp::{self, Identity, Pusher, Pushing};
use crate::{blocking, config, footprint, logging, privileges, web};

const RELEASE: Duration = Duration::from_mins(10);
/// Longer than a scrape interval, so that scrapes reuse one thread.
const IDLE_THREAD_LIFE: Duration = Duration::from_mins(10);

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

    /// Where the host's root is mounted in a container, for users' names, `exe` paths and Docker's container names
    #[arg(long = "path.rootfs", value_name = "DIR", default_value = "/")]
    rootfs: PathBuf,

    #[command(flatten)]
    web: web::Args,

    #[command(flatten)]
    kubernetes: kubernetes::Args,
}

/// The configuration, checked against the flags and the environment.
struct Loaded {
    sampler: Settings,
    otlp: Option<otlp::Settings>,
    profiling: bool,
}

/// What a reload works on.
struct Exporter {
    args: Args,
    identity: Identity,
    reporter: Arc<Reporter>,
    profiling: bool,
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
    privileges::drop_unneeded(&files, loaded.profiling)?;
    logging::write_in_background()?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_keep_alive(IDLE_THREAD_LIFE)
        .build()?;
    let outcome = runtime.block_on(serve(args, loaded, listeners));
    // Without waiting for a reload, a name lookup or a password check.
    runtime.shutdown_background();
    logging::flush();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn serve(args: Args, loaded: Loaded, listeners: web::Listeners) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let reloads = signal(SignalKind::hangup())?;
    let releases = signal(SignalKind::user_defined1())?;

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
    let mut pushing = Pushing::new(Arc::clone(&reporter));
    pushing.switch_to(pusher);
    let server = listeners.serve(Arc::clone(&reporter), loaded.profiling)?;
    let exporter = Arc::new(Exporter {
        args,
        identity,
        reporter,
        profiling: loaded.profiling,
    });

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = exporter.reload_on(reloads, &mut pushing) => {}
        () = exporter.release_on(releases) => {}
    }
    info!("stopping");
    tokio::join!(server.stop(), pushing.finish());
    Ok(())
}

impl Exporter {
    async fn release_on(self: &Arc<Self>, mut signals: Signal) {
        while signals.recv().await.is_some() {
            let time = humantime::format_duration(RELEASE);
            let reporter = Arc::clone(&self.reporter);
            blocking::run(move || reporter.sampler.release_counters(RELEASE)).await;
            info!("releasing the hardware counters for {time}");
        }
    }

    async fn reload_on(self: &Arc<Self>, mut signals: Signal, pushing: &mut Pushing) {
        while signals.recv().await.is_some() {
            let exporter = Arc::clone(self);
            let outcome = blocking::run(move || exporter.reconfigure()).await;
            self.reporter.record(|status| {
                status.reload.succeeded = outcome.is_ok();
                if outcome.is_ok() {
                    status.reload.last_success = SystemTime::now();
                }
            });
            match outcome {
                Ok(pusher) => {
                    pushing.switch_to(pusher);
                    info!("configuration reloaded");
                }
                Err(cause) => {
                    error!("cannot reload the configuration, so the old one stays: {cause:#}");
                }
            }
        }
    }

    /// Changes nothing unless all of it succeeds. Returns the pusher for the new configuration.
    fn reconfigure(&self) -> anyhow::Result<Option<Pusher>> {
        let loaded = self.args.load()?;
        ensure!(
            loaded.profiling == self.profiling,
            "a change to `profiling.enabled` takes a restart, since it decides which capabilities are kept"
        );
        let pusher = loaded
            .otlp
            .map(|settings| Pusher::new(settings, &self.identity))
            .transpose()?;
        self.reporter.sampler.reconfigure(Settings {
            pods: self.reporter.pod_watch.as_ref().map(Watch::pods),
            ..loaded.sampler
        })?;
        Ok(pusher)
    }
}

impl Args {
    fn load(&self) -> anyhow::Result<Loaded> {
        ensure!(
            self.rootfs.is_dir(),
            "--path.rootfs names {}, which is not a folder",
            self.rootfs.display()
        );
        let mut config = config::load(self.config.as_deref())?;
        let otlp = otlp::Settings::resolve(config.otlp.as_ref())?;
        ensure!(
            !self.web.disable || otlp.is_some(),
            "with --web.disable and no OTLP endpoint, the metrics would go nowhere\n  \
             Set `otlp.endpoint` in the configuration, or OTEL_EXPORTER_OTLP_ENDPOINT."
        );
        self.kubernetes.check(&config.sampler.rules)?;
        ensure!(
            !(self.web.disable && config.profiling),
            "`profiling` serves profiles over HTTP, which --web.disable turns off"
        );
        if let Some(otlp) = &otlp {
            config.sampler.keep_exited = config.sampler.keep_exited.max(otlp.least_keep_exited());
        }
        Ok(Loaded {
            sampler: Settings {
                host_root: self.rootfs.clone(),
                trim_heap: true,
                ..config.sampler
            },
            otlp,
            profiling: config.profiling,
        })
    }
}
