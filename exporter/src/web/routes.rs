//! What each path answers.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{Router, get};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, VARY};
use hyper::{HeaderMap, StatusCode, Uri};

use super::clients::{Client, Clients, connection_limit};
use super::{landing, negotiate};
use crate::metrics::Reporter;
use crate::profiling;
use crate::throttle::Throttle;

const HEALTH: &str = "/healthz";
const READINESS: &str = "/readyz";
const PROFILE: &str = "/debug/pprof/profile";

pub struct Site {
    reporter: Arc<Reporter>,
    metrics_path: String,
    pub profiling: bool,
    pub clients: Clients,
    failures: Throttle,
}

/// Checks the value of `--web.telemetry-path`.
pub fn metrics_path(path: &str) -> Result<String, &'static str> {
    if !path.starts_with('/')
        || !path
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte))
    {
        return Err("a path starts with `/`, and holds letters, digits and `/-._~`");
    }
    if [HEALTH, READINESS].contains(&path) {
        return Err("that path belongs to a probe");
    }
    if path == PROFILE {
        return Err("that path belongs to the profiles");
    }
    Ok(path.to_owned())
}

impl Site {
    pub fn new(reporter: Arc<Reporter>, metrics_path: String, profiling: bool) -> Arc<Self> {
        let counted = Arc::clone(&reporter);
        let clients = Clients::new(connection_limit(), move || {
            counted.record(|status| status.dropped_connections += 1)
        });
        Arc::new(Self {
            reporter,
            metrics_path,
            profiling,
            clients,
            failures: Throttle::default(),
        })
    }

    pub fn probes(self: &Arc<Self>) -> Router {
        Router::new()
            .route(HEALTH, get("ok\n"))
            .route(READINESS, get(readiness))
            .with_state(Arc::clone(self))
    }

    pub fn everything(self: &Arc<Self>) -> Router {
        let mut router = Router::new().route(&self.metrics_path, get(metrics));
        if self.metrics_path != "/" {
            router = router.route("/", get(landing));
        }
        if self.profiling {
            router = router.route(PROFILE, get(profile));
        }
        let not_found = (
            StatusCode::NOT_FOUND,
            format!("not found: the metrics are at {}\n", self.metrics_path),
        );
        router
            .with_state(Arc::clone(self))
            .merge(self.probes())
            .fallback(not_found)
    }

    /// The cause goes to the log only, since probes need no password.
    fn unavailable(&self, error: anyhow::Error) -> Response {
        self.failures.warn(format_args!("{error:#}"));
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "cannot collect the counts: see the exporter's log\n",
        )
            .into_response()
    }
}

async fn metrics(
    State(site): State<Arc<Site>>,
    client: Extension<Arc<Client>>,
    headers: HeaderMap,
) -> Response {
    let encoding = negotiate::encoding(&headers);
    let body = match site.reporter.body(encoding).await {
        Ok(body) => site.clients.track_unread(&client, body),
        Err(error) => return site.unavailable(error),
    };
    let headers = [
        (CONTENT_TYPE, encoding.format.content_type()),
        (VARY, "accept, accept-encoding"),
    ];
    (
        headers,
        encoding.gzip.then_some([(CONTENT_ENCODING, "gzip")]),
        body,
    )
        .into_response()
}

async fn profile(
    State(site): State<Arc<Site>>,
    client: Extension<Arc<Client>>,
    uri: Uri,
) -> Response {
    let work = profiling::respond(Arc::clone(&site.reporter), uri.query().unwrap_or_default());
    client.while_connected(work).await.unwrap_or_default()
}

async fn landing(State(site): State<Arc<Site>>) -> Response {
    match site.reporter.report().await {
        Ok(report) => {
            let page = landing::Page {
                snapshot: &report.snapshot,
                metrics_path: &site.metrics_path,
            };
            Html(page.to_string()).into_response()
        }
        Err(error) => site.unavailable(error),
    }
}

async fn readiness(State(site): State<Arc<Site>>) -> Response {
    site.reporter.check().await.map_or_else(
        |error| site.unavailable(error),
        |()| "ready\n".into_response(),
    )
}
