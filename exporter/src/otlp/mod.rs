//! Pushes reports to an OpenTelemetry receiver.
//!
//! Requests are built from the protocol's own types. OpenTelemetry's SDK cannot split a large export, and gives all
//! series of a sum one start time, where each process has its own.

mod config;
mod pusher;
mod request;
mod resource;
mod response;
mod settings;
mod transport;

pub use config::Config;
pub use pusher::{Pusher, Pushing};
pub use resource::Identity;
pub use settings::Settings;
