//! `cpucache top`: a live table of who is missing the caches.

mod columns;
mod figure;
mod history;
mod json;
mod notes;
mod screen;
mod slowdowns;
mod state;
#[cfg(test)]
mod tests;

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::ValueHint;
use cpucache_sampler::{Sampler, Settings};
use figure::Figure;
use history::{History, View};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use state::State;

use super::counter_args::CounterArgs;
use super::interrupt::Interrupt;
use crate::{config, duration, kubernetes, logging};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Show a live table of who is missing the caches, and who is slowed by whom
///
/// Counts are per second. A column that cannot be measured is left out, and a line below the table says why. Without a
/// terminal, it prints plain tables. It needs root, or CAP_BPF and CAP_PERFMON.
#[derive(clap::Args)]
#[command(after_help = "\
Keys:
  Tab, or p h t c   processes, threads, targets, containers     /       filter by name
  f i s m w         sort by fill, IPC, stalls, MPKI or wait     Space   pause
  1 2 3             sort by L1, L2 or LLC misses                q       quit
  Left, Right       sort by another column
  Up, Down, PgUp, PgDn, Home, End   scroll

Examples:
  sudo cpucache top
  sudo cpucache top --view containers --sort llc
  sudo cpucache top --view threads --filter java
  sudo cpucache top --view targets --json | jq .slowed
  sudo cpucache top --filter postgres --iterations 5 > before.txt")]
pub struct Args {
    /// What the rows are
    #[arg(long, default_value = "processes", ignore_case = true)]
    view: View,

    /// The column to sort by [default: fill, or else the last level that is measured, or else cpu]
    #[arg(short, long, value_name = "COLUMN", ignore_case = true)]
    sort: Option<Figure>,

    /// Show only rows whose pid, name, target or container holds this text, in any letter case
    #[arg(short, long, value_name = "TEXT")]
    filter: Option<String>,

    /// The time between updates, such as 500ms or 2s
    #[arg(short, long, default_value = "1s", value_name = "TIME", value_parser = interval)]
    interval: Duration,

    /// Stop after this many updates
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,

    /// Print a line of JSON for each update
    #[arg(long)]
    json: bool,

    /// Take targets and counters from the file that `serve` reads [default: every process, by name]
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,

    #[command(flatten)]
    kubernetes: kubernetes::Args,

    #[command(flatten)]
    counters: CounterArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let interrupt = Interrupt::catch()?;
    let mut settings = config::load(args.config.as_deref())?.sampler;
    settings.counters = args.counters.add_to(settings.counters);
    args.kubernetes.check(&settings.rules)?;
    let watch = watch_pods(&args.kubernetes)?;
    let interactive = !args.json && io::stdin().is_terminal() && io::stdout().is_terminal();
    if interactive {
        logging::mute();
    }
    // An exited process is shown once more, and then only takes up room.
    let (keep_exited, pods) = (
        2 * args.interval,
        watch.as_ref().map(kubernetes::Watch::pods),
    );
    cpucache_sampler::raise_limits();
    // The limit spares a metrics store. Here it could hide the very process that belongs on top.
    let mut settings = Settings {
        keep_exited,
        pods,
        max_processes: config::MAX_SERIES_LIMIT,
        ..settings
    };
    follow_threads(&mut settings, args.view == View::Threads);
    let sampler = Sampler::start(settings.clone())?;
    let mut top = Top {
        history: History::new(sampler.snapshot()?, settings.counters.include_kernel),
        settings,
        sampler,
        interrupt,
        state: State::new(args.view, args.sort, args.filter.unwrap_or_default()),
        interval: args.interval,
        due: Instant::now() + args.interval,
        updates_left: args.iterations.unwrap_or(u64::MAX),
    };
    if interactive {
        let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
        let outcome = top.show(&mut terminal);
        // After a hang-up there is no terminal to restore, and dropping it would complain about that.
        if terminal.show_cursor().and(ratatui::try_restore()).is_err() {
            std::mem::forget(terminal);
        }
        io::stdout().write_all(outcome?.as_bytes())?;
    } else {
        top.print(args.json)?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Top {
    sampler: Sampler,
    settings: Settings,
    history: History,
    interrupt: Interrupt,
    state: State,
    interval: Duration,
    due: Instant,
    updates_left: u64,
}

impl Top {
    /// Returns what to leave on the terminal: the last table, if `--iterations` ended the run.
    fn show(&mut self, terminal: &mut DefaultTerminal) -> anyhow::Result<String> {
        let stdin = io::stdin();
        while self.goes_on() {
            terminal.draw(|frame| screen::draw(frame, &self.history, &mut self.state))?;
            let timeout = if self.state.paused {
                Duration::MAX
            } else {
                self.time_left()
            };
            self.interrupt.wait(Some(stdin.as_fd()), timeout)?;
            // Reading events from a terminal that has hung up would never return.
            if !stdin.is_terminal() {
                break;
            }
            // With no time at all, it would not look.
            while event::poll(Duration::from_millis(1))? {
                if let Event::Key(key) = event::read()? {
                    self.state.press(key, &self.history);
                }
            }
            if self.state.view == View::Threads && follow_threads(&mut self.settings, true) {
                self.sampler.reconfigure(self.settings.clone())?;
            }
            if !self.state.paused {
                self.update_if_due()?;
            }
        }
        if self.updates_left > 0 {
            return Ok(String::new());
        }
        let last = terminal.draw(|frame| screen::draw(frame, &self.history, &mut self.state))?;
        Ok(screen::to_text(last.buffer))
    }

    fn print(&mut self, as_json: bool) -> anyhow::Result<()> {
        while self.goes_on() {
            self.interrupt.wait(None, self.time_left())?;
            if self.update_if_due()? {
                let table = if as_json {
                    json::line(&self.history, &self.state)?
                } else {
                    screen::plain(&self.history, &self.state) + "\n"
                };
                self.interrupt
                    .stdout()
                    .write_all(table.as_bytes())
                    .context("cannot write the output")?;
            }
        }
        Ok(())
    }

    fn goes_on(&mut self) -> bool {
        self.updates_left > 0 && !self.state.quit && self.interrupt.signal().is_none()
    }

    fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    fn update_if_due(&mut self) -> anyhow::Result<bool> {
        let is_due = self.time_left().is_zero();
        if is_due {
            self.due = Instant::now() + self.interval;
            self.history.add(self.sampler.snapshot()?);
            self.updates_left -= 1;
        }
        Ok(is_due)
    }
}

/// Counting by thread costs more reads, so it waits until the view is asked for. Tells whether the settings changed.
fn follow_threads(settings: &mut Settings, wanted: bool) -> bool {
    let mut changed = false;
    for rule in &mut settings.rules {
        changed |= std::mem::replace(&mut rule.per_thread, wanted) != wanted;
    }
    changed
}

/// Keeps the pods' names current from a thread of its own, if a node is named.
fn watch_pods(args: &kubernetes::Args) -> anyhow::Result<Option<kubernetes::Watch>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let watch = runtime.block_on(kubernetes::start(args))?;
    if watch.is_some() {
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    }
    Ok(watch)
}

fn interval(text: &str) -> Result<Duration, String> {
    duration::within(super::parse_time(text)?, SHORTEST_INTERVAL..=duration::DAY)
}
