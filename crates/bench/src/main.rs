//! Measures what cpucache costs, beside its peers, and prints a Markdown table.
//!
//! `scripts/bench` fetches the peers and runs this in `scripts/sandbox`, on which it relies for free ports, a scratch
//! folder, and the removal of whatever processes and cgroups it leaves.

mod compare;
mod rally;
mod rig;
mod rows;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use rig::Rig;
use rows::Group;

#[derive(Parser)]
enum Command {
    /// Measure, and print the table
    Run {
        #[command(flatten)]
        options: rig::Options,
        groups: Vec<Group>,
    },
    #[command(hide = true)]
    Rally(rally::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Run { options, groups } => run(&Rig::new(options)?, &groups),
        Command::Rally(args) => rally::play(&args).map(|()| ExitCode::SUCCESS),
    }
}

fn run(rig: &Rig, groups: &[Group]) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout();
    writeln!(out, "{}\n\n{}", rig.describe()?, table::HEADER)?;
    let mut status = ExitCode::SUCCESS;
    for group in groups {
        let start = Instant::now();
        match group.measure(rig) {
            Ok(rows) => rows.iter().try_for_each(|row| writeln!(out, "{row}"))?,
            Err(error) => {
                eprintln!("error: {group:?}: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
        eprintln!("{group:?} took {:.0?}", start.elapsed());
    }
    Ok(status)
}
