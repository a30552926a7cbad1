//! The flags that choose counters, for `stat`, `profile` and `top`.

use cpucache_pmu::plan::Request;
use cpucache_pmu::{Kind, Level, Measure};

#[derive(clap::Args)]
#[command(next_help_heading = "Counters")]
pub struct CounterArgs {
    /// Count these too: names from `cpucache events`, rNNNN or pmu/term=value/, with commas between them
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,

    /// Replace the built-in event for a cache level, as in l1_miss=r08d1
    #[arg(long = "cache-event", value_name = "COUNTER=EVENT", value_parser = cache_event)]
    cache_events: Vec<((Level, Kind), String)>,

    /// Count hardware events in the kernel as well as in user space
    #[arg(long)]
    pub include_kernel: bool,
}

impl CounterArgs {
    /// The events named by `-e`.
    pub fn events(&self) -> impl Iterator<Item = &str> {
        self.events.iter().flat_map(|list| split_events(list))
    }

    /// Adds these choices to a request. Events that are always counted are not added again.
    pub fn add_to(&self, mut request: Request) -> Request {
        for name in self.events() {
            if matches!(cpucache_pmu::count::measure_named(name), Measure::Event(_))
                && !request.events.iter().any(|known| known == name)
            {
                request.events.push(name.to_owned());
            }
        }
        request
            .cache_events
            .extend(self.cache_events.iter().cloned());
        request.include_kernel |= self.include_kernel;
        request
    }
}

/// Splits at the commas that are not among a PMU's terms.
fn split_events(list: &str) -> impl Iterator<Item = &str> {
    let mut among_terms = false;
    let separates = move |character| {
        among_terms ^= character == '/';
        character == ',' && !among_terms
    };
    list.split(separates)
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

fn cache_event(text: &str) -> Result<((Level, Kind), String), &'static str> {
    match text
        .split_once('=')
        .map(|(counter, event)| (cpucache_pmu::count::measure_named(counter.trim()), event))
    {
        Some((Measure::Reads(level, kind), event)) => Ok(((level, kind), event.trim().to_owned())),
        _ => Err(
            "expected l1_access, l1_miss, l2_access, l2_miss, llc_access or llc_miss, then `=` and an event",
        ),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn commas_among_a_pmus_terms_do_not_separate_events() {
        let names: Vec<_> =
            super::split_events("cycles, cpu/event=0xd1,umask=8/u,r08d1,").collect();
        assert_eq!(names, ["cycles", "cpu/event=0xd1,umask=8/u", "r08d1"]);
    }
}
