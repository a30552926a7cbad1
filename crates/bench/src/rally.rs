//! Two tasks on one CPU that hand a byte back and forth, so that each hand-over is one context switch.
//!
//! It runs as a process of its own, which `perf stat` can launch, and prints the CPU seconds per switch of each batch.

use std::ffi::CString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs, thread};

use crate::rig::process::{cpu_seconds, pin};

/// Enough to use up what `overhead_budget` has saved.
const WARM_UP_BATCHES: usize = 5;
const BATCHES: usize = 5;
/// A batch spans one of the budget's epochs, so that the fastest batches still hold their share of reads.
const BATCH_SWITCHES: usize = 8000;
pub const SWITCHES: usize = (WARM_UP_BATCHES + BATCHES) * BATCH_SWITCHES;

#[derive(clap::Args)]
pub struct Args {
    cpu: usize,
    name: String,
    cgroup: PathBuf,
    /// Without it, the partner is a thread
    partner_cgroup: Option<PathBuf>,
    /// Be the partner
    #[arg(long)]
    answer: bool,
    /// First leave cpucache time to learn whether it follows the pair: until then it counts them in case
    #[arg(long)]
    pause: bool,
}

pub fn play(args: &Args) -> anyhow::Result<()> {
    pin([args.cpu])?;
    rustix::thread::set_name(&CString::new(args.name.as_str())?)?;
    fs::write(args.cgroup.join("cgroup.procs"), "0")?;
    if args.answer {
        return Ok(answer(io::stdin().lock(), io::stdout().lock())?);
    }
    let ((serves, mut serve), (mut answers, reply)) = (io::pipe()?, io::pipe()?);
    let mut pids = vec![process::id()];
    let mut partner = None;
    if let Some(cgroup) = &args.partner_cgroup {
        let mut command = Command::new(env::current_exe()?);
        command
            .args(["rally", "--answer", &args.cpu.to_string(), &args.name])
            .arg(cgroup);
        pids.push(
            partner
                .insert(command.stdin(serves).stdout(reply).spawn()?)
                .id(),
        );
    } else {
        thread::spawn(|| answer(serves, reply));
    }
    if args.pause {
        thread::sleep(Duration::from_millis(600));
    }
    let spent = || {
        pids.iter()
            .map(|pid| cpu_seconds(*pid))
            .sum::<io::Result<f64>>()
    };
    let mut batch = || -> io::Result<f64> {
        let (start, mut ball) = (spent()?, *b"\n");
        for _ in 0..BATCH_SWITCHES / 2 {
            serve.write_all(&ball)?;
            answers.read_exact(&mut ball)?;
        }
        Ok((spent()? - start) / BATCH_SWITCHES as f64)
    };
    let times = (0..WARM_UP_BATCHES + BATCHES)
        .map(|_| batch())
        .collect::<io::Result<Vec<_>>>()?;
    drop(serve);
    partner.as_mut().map(process::Child::wait).transpose()?;
    times[WARM_UP_BATCHES..]
        .iter()
        .for_each(|time| println!("{time}"));
    Ok(())
}

/// The ball is a newline, which standard output does not hold back.
fn answer(mut serves: impl Read, mut reply: impl Write) -> io::Result<()> {
    let mut ball = [0];
    while serves.read(&mut ball)? > 0 {
        reply.write_all(&ball)?;
    }
    Ok(())
}
