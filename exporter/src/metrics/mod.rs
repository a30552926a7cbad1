//! What the exporter tells: one table of metric families, read by `/metrics`, OTLP and the reference page.

mod family;
#[cfg(test)]
pub mod fixture;
mod gzip;
#[cfg(test)]
mod reference;
mod report;
mod reporter;
mod scope;
mod table;
mod text;

pub use family::{Family, Kind, Series, Unit, Value};
pub use gzip::Gzip;
pub use report::{MetricsReport, Pushes, Reload, Usage};
pub use reporter::Reporter;
pub use table::FAMILIES;
pub use text::{Encoding, Format};
