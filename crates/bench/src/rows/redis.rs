//! The throughput that a busy server loses.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use cpucache_text::grouped;

use crate::compare::interleave;
use crate::rig::Rig;
use crate::rig::exporter::Exporter;
use crate::rig::process::{Running, output};
use crate::table::{Row, Unit};

const ROUNDS: usize = 10;
const BATCHES: usize = 2;

pub fn measure(rig: &Rig) -> anyhow::Result<Vec<Row>> {
    let mut command = pinned(rig, &rig.options.redis_server);
    let mut server = Running::start(
        command.args(["--bind", "127.0.0.1", "--save", ""]),
        &rig.options.scratch,
    )?;
    server.wait_until("Redis", |_| TcpStream::connect("127.0.0.1:6379").is_ok())?;

    let client = rig.options.redis_server.with_file_name("redis-benchmark");
    // The server must be what limits the rate. Otherwise that follows how often the client has to wake it.
    let saturating = loss(
        rig,
        "MSETs a second, on a CPU of its own",
        Command::new(&client),
        "mset -P 2 -n 80000",
    )?;
    let sharing = loss(
        rig,
        "GETs a second, on one CPU with its client",
        pinned(rig, &client),
        "get -n 25000",
    )?;
    Ok(vec![saturating.at_most(0.01), sharing])
}

fn pinned(rig: &Rig, program: &Path) -> Command {
    let mut command = Command::new("taskset");
    command
        .args(["--cpu-list", &rig.cpu.to_string()])
        .arg(program);
    command
}

fn loss(rig: &Rig, what: &str, mut client: Command, test: &str) -> anyhow::Result<Row> {
    client
        .args(["-h", "127.0.0.1", "-c", "50", "-r", "10000", "--csv", "-t"])
        .args(test.split(' '));
    let everything = rig.config("- {name: '{{comm}}', cgroup: [/]}");
    let found = interleave(rig.rounds(ROUNDS), &[everything], |config| {
        let _exporter = config
            .map(|config| Exporter::cpucache(rig, config))
            .transpose()?;
        (0..BATCHES)
            .map(|_| seconds_per_request(&mut client))
            .collect()
    })?;
    let work = format!(
        "Throughput that Redis loses, of {} {what}",
        grouped((1e-3 / found.baseline) as u64 * 1000)
    );
    let lost = found.added[0] / (found.baseline + found.added[0]);
    Ok(Row::new(work, Unit::Share, lost).noise(found.noise / found.baseline))
}

fn seconds_per_request(client: &mut Command) -> anyhow::Result<f64> {
    let csv = output(client)?;
    let rate = csv.lines().last().and_then(|line| {
        line.split(',')
            .nth(1)?
            .trim_matches('"')
            .parse::<f64>()
            .ok()
    });
    Ok(1.0 / rate.with_context(|| format!("no rate in {csv}"))?)
}
