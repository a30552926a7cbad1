//! Prints a [`Report`].

use std::fmt;

use cpucache_text::{Table, decimal, percent, significant, time};

use super::{CounterReport, Report, Spread};

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.preamble(),
            self.hierarchy().to_string(),
            self.others().to_string(),
            self.notes(),
        ];
        f.write_str(
            &parts
                .into_iter()
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }
}

impl Report {
    fn preamble(&self) -> String {
        let runs = (self.runs > 1).then(|| {
            format!(
                "Means of {} runs; the spread is their standard deviation.\n",
                self.runs
            )
        });
        let per = self
            .per
            .map(|units| format!("Counts and times are per unit of work, of {units} units.\n"));
        runs.into_iter().chain(per).collect()
    }

    fn hierarchy(&self) -> Table {
        let titles = [
            "level",
            "accesses",
            "hits",
            "misses",
            "miss ratio",
            "misses/1k instr",
            "miss spread",
            "counted",
        ];
        let mut table = Table::new(1, titles);
        for level in self
            .levels
            .iter()
            .filter(|level| level.accesses.or(level.misses).is_some())
        {
            let halves = self
                .counters
                .iter()
                .filter(|it| it.level.is_some_and(|its| its.as_str() == level.level));
            let misses = halves
                .clone()
                .find(|counter| counter.name.ends_with("miss"));
            let mark = if level.unreliable { "*" } else { "" };
            table.push([
                Some(level.level.to_uppercase()),
                level.accesses.map(|count| self.amount(count)),
                level.hits.map(|count| self.amount(count) + mark),
                level.misses.map(|count| self.amount(count)),
                level.miss_ratio.map(percent),
                level.misses_per_thousand_instructions.map(significant),
                misses.and_then(|counter| spread(counter.count?)),
                self.share(
                    halves
                        .filter_map(|counter| counter.counted_share)
                        .reduce(f64::min),
                ),
            ]);
        }
        table
    }

    fn others(&self) -> Table {
        let mut table = Table::new(1, ["counter", "value", "spread", "counted"]);
        for counter in self
            .counters
            .iter()
            .filter(|counter| counter.level.is_none())
        {
            let Some(count) = counter.count else { continue };
            let value = if counter.unit == "nanoseconds" {
                time(count.mean / 1e9)
            } else {
                self.amount(count.mean)
            };
            table.push([
                Some(label(counter)),
                Some(value),
                spread(count),
                self.share(counter.counted_share),
            ]);
        }
        for metric in self
            .metrics
            .iter()
            .filter(|metric| metric.name != super::Metric::SECONDS)
        {
            let Some(value) = metric.value else { continue };
            table.push([
                Some(metric.name.clone()),
                Some(significant(value.mean)),
                spread(value),
            ]);
        }
        if let Some(seconds) = self.seconds {
            table.push([
                Some("elapsed".to_owned()),
                Some(time(seconds.mean)),
                spread(seconds),
            ]);
        }
        table
    }

    fn notes(&self) -> String {
        let mut notes = String::new();
        if let Some(share) = self.memory_stall_share() {
            notes += &format!("{:.1}% of the cycles waited for memory.\n", 100.0 * share);
        }
        if self.levels.iter().any(|level| level.unreliable) {
            notes += "* Unreliable: misses exceed accesses, so hits are clamped at zero.\n";
        }
        if self.is_scaled() {
            notes += "Counters that took turns on the PMU are scaled up from the share of time that they counted.\n";
        }
        let mut causes: Vec<(&str, Vec<&str>)> = Vec::new();
        for (name, missing) in self
            .counters
            .iter()
            .filter_map(|it| Some((&it.name, it.missing.as_ref()?)))
        {
            match causes
                .iter_mut()
                .find(|(advice, _)| *advice == missing.advice)
            {
                Some((_, names)) => names.push(name),
                None => causes.push((&missing.advice, vec![name])),
            }
        }
        for (advice, names) in causes {
            notes += &format!(
                "Not measured: {}.{}\n",
                names.join(", "),
                crate::error::indented(advice)
            );
        }
        notes
    }

    fn amount(&self, count: f64) -> String {
        if self.per.is_some() {
            significant(count)
        } else {
            decimal(count, 0)
        }
    }

    fn is_scaled(&self) -> bool {
        // The times of several kinds of core add up to a hair less than the whole.
        self.counters
            .iter()
            .filter_map(|counter| counter.counted_share)
            .any(|share| share < 0.9999)
    }

    fn share(&self, share: Option<f64>) -> Option<String> {
        share.filter(|_| self.is_scaled()).map(percent)
    }
}

fn label(counter: &CounterReport) -> String {
    let remark = match counter.unit {
        _ if counter.left_kernel_out => " (user space)",
        "bytes" => " (bytes)",
        _ => "",
    };
    counter.name.clone() + remark
}

fn spread(values: Spread) -> Option<String> {
    Some(format!("±{}", percent(values.relative_deviation()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::count::Counts;
    use crate::metric::Metric;

    fn run(l1_misses: u64) -> Counts {
        let values = [
            ("l1_access", 1_000_000),
            ("l1_miss", l1_misses),
            ("l2_miss", 5000),
            ("llc_access", 40),
            ("llc_miss", 50),
            ("memory_stall", 1_500_000),
            ("cycles", 4_000_000),
            ("instructions", 2_000_000),
        ];
        Counts::example(&values, vec![Metric::instructions_per_cycle()])
    }

    #[test]
    fn hits_are_accesses_less_misses_and_clamped_where_that_is_impossible() {
        let expected = "\
level   accesses     hits   misses  miss ratio  misses/1k instr
L1     1,000,000  900,000  100,000      10.00%            50.00
L2             -        -    5,000           -             2.50
LLC           40       0*       50           -           0.0250

counter                      value
memory_stall             1,500,000
cycles                   4,000,000
instructions             2,000,000
instructions_per_cycle       0.500
elapsed                 500.000 ms

37.5% of the cycles waited for memory.
* Unreliable: misses exceed accesses, so hits are clamped at zero.
";
        assert_eq!(Report::of(&run(100_000)).to_string(), expected);
    }

    #[test]
    fn units_of_work_divide_counts_and_leave_ratios_and_the_relative_spread() {
        let report = Report::of_runs(&[90_000, 100_000, 110_000].map(run)).per(1000.0);
        let misses = Spread {
            mean: 100.0,
            min: 90.0,
            max: 110.0,
            deviation: Some(10.0),
        };
        assert_eq!(report.counters[1].count, Some(misses));
        let text = report
            .to_string()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert!(
            text.contains("L1 1,000.00 900.00 100.00 10.00% 50.00 ±10.00%"),
            "{text}"
        );
        assert!(
            text.contains("instructions_per_cycle 0.500 ±0.00% elapsed 500.000 µs"),
            "{text}"
        );
    }
}
