//! Scrapes and reloads an exporter throughout a stress, and checks its promises at every scrape.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use crate::support::*;

pub const MAX_PROCESSES: usize = 200;
pub const MAX_TARGETS: usize = 20;
/// Those with fixed names, `other` among them.
const MAX_FIXED_TARGETS: usize = 8;
/// What the allocator and full tables may keep after a stress.
const MEMORY_SLACK: f64 = 8e6;

/// An exporter with a bystander: a process whose counts must stay current and exact, whatever else happens.
pub struct Watched {
    pub exporter: Exporter,
    pub config: String,
    /// Descriptors that clients may hold on top of the baseline.
    pub connections: f64,
    bystander: Workload,
    touched: f64,
    baseline: Scrape,
}

impl Watched {
    /// `entries` go into a flow list of targets.
    pub fn start(entries: &str) -> Option<Self> {
        let program = Program::new();
        let config = exact(&format!(
            "max_processes: {MAX_PROCESSES}\nmax_targets: {MAX_TARGETS}\nkeep_exited: 1s\n\
             events: [minor-faults]\nprofiling: {{enabled: true}}\n\
             targets: [{{name: bystander, comm: {program}, per_thread: true}}, {entries}]"
        ));
        let bystander = program.start();
        let exporter = Exporter::start(&config)?;
        let baseline = exporter.scrape();
        Some(Self {
            exporter,
            config,
            connections: 4.0,
            bystander,
            touched: 0.0,
            baseline,
        })
    }

    /// Runs `stress` while scraping and reloading, and returns a scrape from after its end.
    pub fn during(&mut self, stress: impl FnOnce(&Exporter) + Send) -> Scrape {
        let Self {
            exporter,
            config,
            connections,
            bystander,
            touched,
            baseline,
        } = self;
        thread::scope(|scope| {
            let stress = scope.spawn(|| stress(exporter));
            let mut previous = exporter.scrape();
            for round in 1.. {
                let last_round = stress.is_finished() && round > 4;
                bystander.run("touch 500");
                *touched += 500.0;
                reload_or_release(exporter, config, round);
                // Another client's collection is shared for this long.
                thread::sleep(Duration::from_millis(110));
                let scrape = exporter.scrape();
                assert_no_counter_fell(&previous, &scrape);
                assert_unmeasured_is_absent(&scrape);
                scrape.assert_threads_add_up();
                assert_bounded(
                    &scrape,
                    baseline.value("process_open_fds", &[]) + *connections,
                );
                for faults in [
                    scrape.faults("bystander"),
                    scrape.target("events_total", "bystander"),
                    scrape.process("page_faults_total", bystander.pid()),
                ] {
                    scrape.assert_faults(faults, *touched..*touched + 50.0);
                }
                previous = scrape;
                if last_round {
                    break;
                }
            }
            stress.join().unwrap();
            previous
        })
    }

    /// Waits for series, descriptors and memory to be as at the start.
    pub fn assert_back_at_baseline(&self) {
        let size = |scrape: &Scrape| {
            let containers = scrape.select("cpucache_container_processes", &[]).len();
            (
                scrape.process_series(&[]),
                containers,
                scrape.sum("cpucache_target_processes", &[]),
            )
        };
        let gain = |now: &Scrape, name| now.value(name, &[]) - self.baseline.value(name, &[]);
        self.exporter.scrape_until(
            "series and descriptors to return to their baseline",
            |now| size(now) == size(&self.baseline) && gain(now, "process_open_fds") <= 0.0,
        );
        for memory in [
            "process_resident_memory_bytes",
            "cpucache_sampler_map_memory_bytes",
        ] {
            self.exporter
                .scrape_until(&format!("{memory} to come down"), |now| {
                    gain(now, memory) < MEMORY_SLACK
                });
        }
    }
}

fn reload_or_release(exporter: &Exporter, config: &str, round: u32) {
    let (changed, outcome) = match round % 12 {
        2 => (
            config.replace(
                "targets: [",
                "targets: [{name: extra, cmdline: '^no such$'}, ",
            ),
            "reloaded",
        ),
        3 => return exporter.signal(Signal::USR1),
        6 => ("targets: [".to_owned(), "cannot reload"),
        10 => (config.to_owned(), "reloaded"),
        _ => return,
    };
    let line = exporter.reload(&changed);
    assert!(line.contains(outcome), "{line}");
}

fn assert_no_counter_fell(earlier: &Scrape, later: &Scrape) {
    let earlier: HashMap<_, _> = earlier
        .samples
        .iter()
        .map(|it| ((&it.name, &it.labels), it.value))
        .collect();
    for sample in later
        .samples
        .iter()
        .filter(|sample| sample.name.ends_with("_total"))
    {
        // The one reset allowed is a new process with an old one's pid and name. The bystander's are checked apart.
        let before = earlier
            .get(&(&sample.name, &sample.labels))
            .filter(|_| sample.label("pid").is_empty());
        assert!(
            (*before.unwrap_or(&0.0)..1e15).contains(&sample.value),
            "{sample:?} was {before:?}"
        );
    }
}

fn assert_unmeasured_is_absent(scrape: &Scrape) {
    for counter in scrape.select("cpucache_counter_available", &[("reason", "no_pmu")]) {
        let counter = counter.label("counter");
        let series = match counter.split_once('_') {
            Some(("llc", "fill")) => scrape.select("cpucache_target_llc_fill_bytes_total", &[]),
            Some(("memory", _)) => scrape.select("cpucache_target_memory_stall_cycles_total", &[]),
            Some((level, kind)) => scrape.select(
                "cpucache_target_reads_total",
                &[("level", level), ("kind", kind)],
            ),
            None => scrape.select(&format!("cpucache_target_{counter}_total"), &[]),
        };
        assert!(series.is_empty(), "{series:?}");
    }
}

fn assert_bounded(scrape: &Scrape, descriptors: f64) {
    assert!(
        scrape.process_series(&[]) <= MAX_PROCESSES,
        "{} processes have series",
        scrape.process_series(&[])
    );
    assert!(
        scrape.targets().len() <= MAX_TARGETS + MAX_FIXED_TARGETS,
        "{:?}",
        scrape.targets()
    );
    assert!(
        scrape.value("process_open_fds", &[]) <= descriptors,
        "{}",
        scrape.excerpt("process_open_fds")
    );
}
