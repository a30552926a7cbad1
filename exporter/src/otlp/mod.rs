//! Pushes reports to an OpenTelemetry receiver.

mod config;

pub use config::Config;
