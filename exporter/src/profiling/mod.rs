//! `/debug/pprof/profile`: profiles of the whole machine, on request.
//!
//! A thread of `serve` reads the samples and opens the files that they point to. It parses none of those: a confined
//! [`worker`] process does, and sends the finished profile back.

mod capture;
mod confine;
mod request;
mod wire;
pub mod worker;

use std::sync::Arc;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use cpucache_hotspots::Settings;
use hyper::StatusCode;
use hyper::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use tokio::sync::{Semaphore, oneshot};

use self::capture::Capture;
use self::request::Request;
use crate::metrics::Reporter;

/// How long the worker may take to name the code, after sampling has ended.
const NAMING_TIME: Duration = Duration::from_secs(30);

/// One profile runs at a time.
static RUNNING: Semaphore = Semaphore::const_new(1);

/// Why there is no profile.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        // `go tool pprof` shows the body of an error only with this header.
        let headers = [("x-go-pprof", "1"), ("x-content-type-options", "nosniff")];
        (self.0, headers, self.1 + "\n").into_response()
    }
}

/// Answers a request. Dropping the future, as happens when the client hangs up, ends the profile.
pub async fn respond(reporter: Arc<Reporter>, query: &str) -> Response {
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (
            CONTENT_DISPOSITION,
            "attachment; filename=\"profile.pb.gz\"",
        ),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    let profile = profile(reporter, query).await;
    profile.map(|body| (headers, body)).into_response()
}

async fn profile(reporter: Arc<Reporter>, query: &str) -> Result<Vec<u8>, Refusal> {
    let request = Request::parse(query).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))?;
    let permit = RUNNING.try_acquire().map_err(|_| {
        let why = "another profile is running: ask again when it has ended";
        Refusal(StatusCode::TOO_MANY_REQUESTS, why.into())
    })?;
    let time_limit = request.duration + NAMING_TIME;

    let (hand_over, worker) = oneshot::channel();
    let capture = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        let event = request.event.unwrap_or(Settings::DEFAULT_EVENT);
        let room = reporter.sampler.reserve_counter(event);
        let _room = room.map_err(|error| failure(error.into()))?;
        let source = capture::open(&request)
            .map_err(|error| Refusal(StatusCode::NOT_IMPLEMENTED, format!("{error:#}")))?;
        let (capture, worker) =
            Capture::start(source, request, reporter.clone()).map_err(failure)?;
        _ = hand_over.send(worker);
        capture.run().map_err(failure)
    });
    let finished = tokio::time::timeout(time_limit, async {
        // Dropping this kills the worker, which makes the capture fail at its next message.
        let _worker = worker.await;
        capture.await
    });
    match finished.await {
        Ok(joined) => joined.map_err(|panic| failure(panic.into()))?,
        Err(_) => Err(failure(anyhow::anyhow!(
            "it took more than {} s beyond the sampling",
            NAMING_TIME.as_secs()
        ))),
    }
}

fn failure(error: anyhow::Error) -> Refusal {
    let why = format!("cannot make the profile: {error:#}");
    Refusal(StatusCode::INTERNAL_SERVER_ERROR, why)
}
