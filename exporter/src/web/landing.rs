//! The landing page: what is being counted, and for whom.

use std::cmp::Reverse;
use std::fmt;

use cpucache_sampler::Snapshot;
use html_escape::encode_text;

const MAX_TARGETS: usize = 100;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>cpucache</title>
<style>
:root { color-scheme: light dark; font: 1rem/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse }
th, td { padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
.number { text-align: right; font-variant-numeric: tabular-nums }
</style>"#;

pub struct Page<'a> {
    pub snapshot: &'a Snapshot,
    pub metrics_path: &'a str,
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{HEAD}\n<h1>cpucache {}</h1>", env!("CARGO_PKG_VERSION"))?;
        // Relative, so that the links work behind a proxy that adds a prefix.
        write!(f, r#"<p><a href=".{}">Metrics</a> · "#, self.metrics_path)?;
        writeln!(
            f,
            r#"<a href="./healthz">Health</a> · <a href="./readyz">Readiness</a>"#
        )?;
        self.counters(f)?;
        self.targets(f)
    }
}

impl Page<'_> {
    fn counters(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Snapshot {
            cpu_vendor,
            cpu_family,
            columns,
            ..
        } = self.snapshot;
        writeln!(
            f,
            "<h2>Counters</h2>\n<p>CPU: {} {}",
            encode_text(cpu_vendor),
            encode_text(cpu_family)
        )?;
        writeln!(f, "<table>\n<tr><th>Counter<th>Event<th>State")?;
        let mut advice = Vec::new();
        for column in columns {
            write!(
                f,
                "<tr><td>{}<td>{}",
                encode_text(&column.measure.to_string()),
                encode_text(&column.event)
            )?;
            match &column.unavailable {
                None => writeln!(f, "<td>counting")?,
                Some(why) => writeln!(f, "<td>absent: {}", why.reason.as_str())?,
            }
            if let Some(why) = column
                .unavailable
                .as_ref()
                .filter(|why| !advice.contains(why))
            {
                advice.push(why);
            }
        }
        writeln!(f, "</table>")?;
        advice.iter().try_for_each(|why| {
            writeln!(
                f,
                "<p><b>{}</b>: {}",
                why.reason.as_str(),
                encode_text(&why.advice)
            )
        })
    }

    fn targets(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut targets: Vec<_> = self.snapshot.targets.iter().collect();
        targets.sort_by_key(|target| (Reverse(target.totals.cpu_time), &target.name));
        writeln!(f, "<h2>Targets</h2>\n<table>")?;
        writeln!(
            f,
            "<tr><th>Target<th class=number>Processes<th class=number>CPU seconds"
        )?;
        for target in targets.iter().take(MAX_TARGETS) {
            let (name, seconds) = (
                encode_text(&target.name),
                target.totals.cpu_time.as_secs_f64(),
            );
            writeln!(
                f,
                "<tr><td>{name}<td class=number>{}<td class=number>{seconds:.2}",
                target.processes
            )?;
        }
        writeln!(f, "</table>")?;
        if targets.len() > MAX_TARGETS {
            writeln!(
                f,
                "<p>The metrics hold {} more targets, with less CPU time.",
                targets.len() - MAX_TARGETS
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_targets_and_counters_with_names_as_text() {
        let mut snapshot = crate::metrics::fixture::report(0).snapshot;
        snapshot.targets[0].name = "<script>&".into();
        let page = Page {
            snapshot: &snapshot,
            metrics_path: "/m",
        }
        .to_string();
        for part in [
            "<td>&lt;script&gt;&amp;<td",
            "<td>cycles<td>some-event<td>counting",
            "Name one.",
            r#""./m""#,
        ] {
            assert!(page.contains(part), "{part} is not in\n{page}");
        }
    }
}
