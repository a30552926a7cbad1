//! Where samples come from: the running kernel or a recording, through hardware or a timer.

mod collector;
mod file;
mod live;
mod spe;

pub use file::{RecordingError, read_recording};
pub use live::{Capture, Choice, Session, best_source};

use crate::sample::Source;
