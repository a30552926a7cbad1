//! Black-box tests of the real binary on the real kernel.

mod budget;
mod check;
mod containers;
mod convert;
mod counting;
mod doctor;
mod events;
mod help;
mod hotspots;
mod http;
mod logging;
mod otlp;
mod profile;
mod reload;
mod selectors;
mod sharing;
mod stat;
mod stress;
mod support;
mod threads;
mod top;
