//! The answer on one screen.

use std::fmt::{self, Display, Formatter};

use cpucache_sharing::Verdict;
use cpucache_sharing::report::Finding;
use cpucache_text::{decimal, printable, significant};

use super::Answer;
use super::diagnosis::{Cause, Certainty, Diagnosis};
use super::evidence::Evidence;

const WIDTH: usize = 110;

impl Display for Answer {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let (measured, likeliest) = (&self.observation.measured, &self.causes[0]);
        let (seconds, cpu_seconds) = (measured.seconds, measured.cpu_seconds);
        writeln!(
            out,
            "{}: {cpu_seconds:.1} s of CPU time in {seconds:.1} s.",
            self.subject
        )?;
        if let Some(time) = measured.time {
            writeln!(out, "{time}")?;
        }
        writeln!(out, "\nMost likely: {likeliest}")?;
        paragraph(out, &likeliest.reasoning)?;
        for other in self.causes[1..].iter().filter(|it| it.share.is_some()) {
            writeln!(out, "Also: {other}")?;
        }
        section(out, "Measured", &facts(measured))?;
        self.write_involved(out)?;
        section(out, "Try", &[self.advice(likeliest.cause).into()])?;
        section(out, "Not measured", &self.observation.not_measured)
    }
}

impl Answer {
    fn finding(&self, cause: Cause) -> Option<&Finding> {
        let verdict = match cause {
            Cause::FalseSharing => Verdict::FalseSharing,
            Cause::TrueSharing => Verdict::TrueSharing,
            _ => return None,
        };
        self.observation
            .findings
            .iter()
            .find(|it| it.verdict == verdict)
    }

    /// The code or the neighbours behind the likeliest cause that has any.
    fn write_involved(&self, out: &mut Formatter) -> fmt::Result {
        let mut causes = self.causes.iter().map(|it| it.cause);
        let Some(cause) = causes.find(|&it| it != Cause::TooFewCpus) else {
            return Ok(());
        };
        if let Some(finding) = self.finding(cause) {
            return section(out, "Contending", &contenders(finding));
        }
        if cause == Cause::NotTheCache {
            return Ok(());
        }
        if let [first, others @ ..] = &self.observation.lines[..] {
            writeln!(out, "\nLines, by {}:", self.observation.lines_event)?;
            for row in first.to_string().lines() {
                writeln!(out, "  {row}")?;
            }
            for line in others.iter().filter(|line| line.share >= 0.05) {
                writeln!(out, "  {}", line.heading())?;
            }
        }
        section(out, "Neighbours", &neighbours(&self.observation.measured))
    }

    fn advice(&self, cause: Cause) -> &str {
        match cause {
            Cause::FalseSharing | Cause::TrueSharing => {
                self.finding(cause).map_or("", |it| &it.fix)
            }
            Cause::WorkingSetTooLarge => {
                "Make the data at those lines smaller, or visit it in the order in which it is stored, or work on it \
                 in blocks that fit the cache. `cpucache hotspots` lists every function."
            }
            Cause::NoisyNeighbour => {
                "Move it or the neighbour to CPUs with another last-level cache, or partition the cache with resctrl. \
                 If no neighbour is named, it may be in another virtual machine."
            }
            Cause::TooFewCpus => {
                "Give it more CPUs or a higher CPU limit, run fewer threads, or move other work away. `cpucache top` \
                 shows who has the CPUs."
            }
            Cause::NotTheCache => {
                "`cpucache hotspots -e cpu-clock` shows where its CPU time goes, and `strace -f -T` what it sleeps in."
            }
            Cause::Unknown => "Measure for longer, or on a machine with a PMU.",
        }
    }
}

impl Display for Diagnosis {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(match self.cause {
            Cause::WorkingSetTooLarge => "a working set that is too large",
            Cause::FalseSharing => "false sharing",
            Cause::TrueSharing => "true sharing",
            Cause::NoisyNeighbour => "a noisy neighbour",
            Cause::TooFewCpus => "too few CPUs",
            Cause::NotTheCache => "not the cache",
            Cause::Unknown => return out.write_str("cannot tell"),
        })?;
        out.write_str(match self.certainty {
            Certainty::Measured => " (measured)",
            Certainty::Suspected => " (suspected)",
        })?;
        match self.share {
            Some(share) => write!(out, ", {} of the time awake", percent(share)),
            None => Ok(()),
        }
    }
}

fn facts(measured: &Evidence) -> Vec<String> {
    let mut facts = vec![format!(
        "{:.2} threads were running or ready to, on average.",
        measured.awake_threads()
    )];
    if let Some(llc) = measured.llc_misses_per_thousand_instructions {
        let l2 = measured.l2_misses_per_thousand_instructions;
        let l2 = l2.map(|l2| format!(" and {} L2 misses", significant(l2)));
        let (llc, l2) = (significant(llc), l2.unwrap_or_default());
        facts.push(format!("{llc} LLC misses{l2} in a thousand instructions."));
    }
    if let Some(share) = measured.load_store_share {
        let share = percent(share);
        facts.push(format!(
            "{share} of its CPU time was at loads and stores, by a timer."
        ));
    }
    if let (Some(resident), Some(llc)) = (measured.resident_bytes, measured.llc_bytes) {
        let (resident, llc) = (mebibytes(resident), mebibytes(llc));
        facts.push(format!(
            "It had {resident} in memory. The last-level cache holds {llc}."
        ));
    }
    if let Some(sharing) = &measured.sharing {
        let (falsely, truly) = (percent(sharing.false_share), percent(sharing.true_share));
        facts.push(format!(
            "{falsely} of its samples were on falsely shared cache lines, and {truly} on truly shared ones."
        ));
    }
    facts
}

fn contenders(finding: &Finding) -> Vec<String> {
    let sides = finding.sides.iter();
    sides
        .map(|side| {
            format!(
                "{}, at byte {} of the line",
                side.location.frame, side.offset
            )
        })
        .collect()
}

fn neighbours(measured: &Evidence) -> Vec<String> {
    let mut rows = Vec::new();
    for neighbour in measured.neighbours.iter().flatten() {
        // One that did not fill the cache once over has evicted little.
        if Some(neighbour.llc_fill_bytes) < measured.llc_bytes {
            continue;
        }
        let filled = mebibytes(neighbour.llc_fill_bytes);
        let mut row = format!("{} brought in {filled} from memory", neighbour.name);
        if neighbour.interference_share > 0.0 {
            row += &format!(
                ", and cost it about {} of its cycles",
                percent(neighbour.interference_share)
            );
        }
        rows.push(row + ".");
    }
    rows
}

fn section(out: &mut Formatter, title: &str, paragraphs: &[String]) -> fmt::Result {
    if !paragraphs.is_empty() {
        writeln!(out, "\n{title}:")?;
    }
    paragraphs.iter().try_for_each(|text| paragraph(out, text))
}

fn paragraph(out: &mut Formatter, text: &str) -> fmt::Result {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent("  ")
        .subsequent_indent("    ")
        .break_words(false);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", decimal(bytes as f64 / f64::from(1 << 20), 0))
}
