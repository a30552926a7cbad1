//! The HTTP endpoint: `/metrics`, the probes and the landing page.

mod address;
mod clients;
mod landing;
mod negotiate;
mod policy;
mod routes;
mod server;

use std::path::PathBuf;

use address::Address;
pub use server::Listeners;

/// The flags of `serve` that shape the HTTP endpoint.
#[derive(Debug, clap::Args)]
#[group(id = "web")]
pub struct Args {
    /// Where to serve; `:10164` means every interface. May be repeated
    #[arg(
        long = "web.listen-address",
        value_name = "ADDR",
        default_value = "127.0.0.1:10164"
    )]
    listen_addresses: Vec<Address>,

    /// The path of the metrics
    #[arg(long = "web.telemetry-path", value_name = "PATH", default_value = "/metrics", value_parser = routes::metrics_path)]
    telemetry_path: String,

    /// TLS, client certificates and passwords, in the format of Prometheus's exporter-toolkit
    #[arg(long = "web.config.file", value_name = "FILE")]
    config_file: Option<PathBuf>,

    /// Also serve /healthz and /readyz, and nothing else, here: always without TLS or a password
    #[arg(long = "web.probe-address", value_name = "ADDR")]
    probe_address: Option<Address>,

    /// Serve no metrics; only push them with OTLP
    #[arg(long = "web.disable", conflicts_with_all = ["listen_addresses", "telemetry_path", "config_file"])]
    pub disable: bool,
}
