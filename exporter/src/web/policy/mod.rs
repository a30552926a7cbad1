//! Who may connect and how: `--web.config.file`, kept current while the server runs.

mod file;
mod passwords;
mod rate_limit;
mod tls;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::response::{IntoResponse, Response};
use hyper::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::{HeaderMap, StatusCode};

use self::file::File;
use self::passwords::Passwords;
use self::rate_limit::RateLimit;
use self::tls::Tls;
use crate::blocking;
use crate::throttle::Throttle;

/// The files are read again when a client comes and this much time has passed.
const RECHECK: Duration = Duration::from_secs(1);
/// How long a client waits for that. If the file system is slower, the earlier policy applies.
const RECHECK_WAIT: Duration = Duration::from_millis(200);

/// The default lets everyone in, without TLS.
#[derive(Default)]
pub struct Policy {
    pub tls: Option<Tls>,
    /// Added to every response.
    pub headers: HeaderMap,
    passwords: Option<Passwords>,
    rate_limit: Option<RateLimit>,
}

impl Policy {
    fn new(file: &File) -> anyhow::Result<Self> {
        Ok(Self {
            tls: Tls::new(&file.tls).context("tls_server_config")?,
            headers: file.headers.clone(),
            passwords: (!file.hashes.is_empty()).then(|| Passwords::new(file.hashes.clone())),
            rate_limit: file.rate.map(RateLimit::new),
        })
    }

    /// The response that turns a request away, if it may not go on.
    pub async fn refusal(&self, request: &HeaderMap, peer: IpAddr) -> Option<Response> {
        if let Some(passwords) = &self.passwords
            && !passwords.accept(request.get(AUTHORIZATION), peer).await
        {
            let challenge = [(
                WWW_AUTHENTICATE,
                r#"Basic realm="cpucache", charset="UTF-8""#,
            )];
            return Some((StatusCode::UNAUTHORIZED, challenge, "unauthorized\n").into_response());
        }
        // After the password, so that unauthenticated requests cannot use up the limit.
        let exceeded = self
            .rate_limit
            .as_ref()
            .is_some_and(|limit| !limit.allow(Instant::now()));
        exceeded.then(|| (StatusCode::TOO_MANY_REQUESTS, "too many requests\n").into_response())
    }

    fn protections(&self) -> [(&'static str, bool); 4] {
        [
            ("TLS", self.tls.is_some()),
            (
                "client certificates",
                self.tls
                    .as_ref()
                    .is_some_and(|tls| tls.requires_certificate),
            ),
            (
                "client_allowed_sans",
                self.tls
                    .as_ref()
                    .is_some_and(|tls| !tls.allowed_names.is_empty()),
            ),
            ("passwords", self.passwords.is_some()),
        ]
    }
}

/// A policy that follows its files.
#[derive(Default)]
pub struct LivePolicy {
    /// Never held while a file is read.
    current: Arc<Mutex<Arc<Policy>>>,
    watched: Option<Arc<tokio::sync::Mutex<WatchedFile>>>,
    files: Vec<PathBuf>,
}

struct WatchedFile {
    path: PathBuf,
    file: File,
    checked: Instant,
    failures: Throttle,
}

impl LivePolicy {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        const CONTEXT: &str = "cannot use --web.config.file";
        let file = File::read(path).context(CONTEXT)?;
        let policy = Arc::new(Policy::new(&file).context(CONTEXT)?);
        let files = file.paths.clone();
        let watched = WatchedFile {
            path: path.into(),
            file,
            checked: Instant::now(),
            failures: Throttle::default(),
        };
        Ok(Self {
            current: Arc::new(policy.into()),
            watched: Some(Arc::new(watched.into())),
            files,
        })
    }

    /// The files that were read at the start.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files.clone()
    }

    pub async fn current(&self) -> Arc<Policy> {
        if let Some(watched) = &self.watched {
            _ = tokio::time::timeout(RECHECK_WAIT, self.recheck(watched)).await;
        }
        Arc::clone(&self.current.lock().unwrap_or_else(PoisonError::into_inner))
    }

    async fn recheck(&self, watched: &Arc<tokio::sync::Mutex<WatchedFile>>) {
        let mut watched = Arc::clone(watched).lock_owned().await;
        if watched.checked.elapsed() < RECHECK {
            return;
        }
        watched.checked = Instant::now();
        let current = Arc::clone(&self.current);
        blocking::run(move || {
            if let Err(error) = watched.refresh(&current) {
                watched.failures.warn(format_args!(
                    "cannot apply the change to --web.config.file: {error:#}"
                ));
            }
        })
        .await;
    }
}

impl WatchedFile {
    fn refresh(&mut self, current: &Mutex<Arc<Policy>>) -> anyhow::Result<()> {
        let file = File::read(&self.path)?;
        if file == self.file {
            return Ok(());
        }
        let new = Policy::new(&file)?;
        let mut policy = current.lock().unwrap_or_else(PoisonError::into_inner);
        // A file that is caught half written may be valid, and would open the endpoint to everyone.
        for ((protection, was_on), (_, is_on)) in
            policy.protections().into_iter().zip(new.protections())
        {
            ensure!(is_on || !was_on, "turning off {protection} takes a restart");
        }
        *policy = Arc::new(new);
        self.file = file;
        tracing::info!("reloaded the web configuration");
        Ok(())
    }
}
