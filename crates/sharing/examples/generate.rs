//! Writes a `perf.data` file of a busy service to standard output, for benchmarks.
//!
//! ```text
//! generate SAMPLES THREADS PERCENT_ON_THE_HOT_LINE > perf.data
//! ```

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/recordings/writer.rs"]
mod writer;

use std::error::Error;
use std::io::{self, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [samples, threads, hot] = &arguments[..] else {
        return Err("usage: generate SAMPLES THREADS PERCENT_ON_THE_HOT_LINE".into());
    };
    let recording = writer::busy_service(samples.parse()?, threads.parse()?, hot.parse()?);
    Ok(io::stdout().write_all(&recording.file_form())?)
}
