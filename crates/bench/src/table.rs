//! The rows of the Markdown table.

use std::fmt;

use cpucache_text::decimal;

pub const HEADER: &str =
    "| Work | cpucache | Peer | Ratio | Goal | Met |\n|---|--:|---|--:|---|---|";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    /// A fraction, shown as a percentage.
    Share,
    Count,
}

impl Unit {
    /// Three significant digits or so.
    pub fn show(self, value: f64) -> String {
        let (scale, suffix) = match (self, value.abs()) {
            (Self::Seconds, ..1e-5) => return format!("{} ns", decimal(value * 1e9, 0)),
            (Self::Seconds, ..1e-3) => (1e6, " µs"),
            (Self::Seconds, ..1.0) => (1e3, " ms"),
            (Self::Seconds, _) => (1.0, " s"),
            (Self::Bytes, ..1e6) => (1e-3, " kB"),
            (Self::Bytes, _) => (1e-6, " MB"),
            (Self::Share, _) => (100.0, "%"),
            (Self::Count, _) => (1.0, ""),
        };
        let places = match (value * scale).abs() {
            0.0 | 100.0.. => 0,
            10.0.. => 1,
            0.1.. => 2,
            _ => 3,
        };
        decimal(value * scale, places) + suffix
    }
}

/// One figure of cpucache's, for which less is better.
pub struct Row {
    work: String,
    unit: Unit,
    ours: f64,
    noise: Option<f64>,
    peer_cell: String,
    peer: Option<f64>,
    goal: Option<(String, f64)>,
}

impl Row {
    pub fn new(work: impl Into<String>, unit: Unit, ours: f64) -> Self {
        Self {
            work: work.into(),
            unit,
            ours,
            noise: None,
            peer_cell: String::new(),
            peer: None,
            goal: None,
        }
    }

    pub fn noise(self, noise: f64) -> Self {
        Self {
            noise: Some(noise),
            ..self
        }
    }

    /// The ratio is taken to this figure.
    pub fn beside(self, name: &str, figure: f64) -> Self {
        Self {
            peer: Some(figure),
            ..self.also(name, figure)
        }
    }

    /// A further peer, which the ratio ignores.
    pub fn also(self, name: &str, figure: f64) -> Self {
        let remark = format!("{name}: {}", self.unit.show(figure));
        self.remark(&remark)
    }

    pub fn remark(mut self, text: &str) -> Self {
        self.peer_cell.extend([
            if self.peer_cell.is_empty() {
                ""
            } else {
                "<br>"
            },
            text,
        ]);
        self
    }

    pub fn at_most(self, limit: f64) -> Self {
        Self {
            goal: Some((self.unit.show(limit), limit)),
            ..self
        }
    }

    /// The goal is this fraction of the figure that [`Row::beside`] gave.
    pub fn at_most_ratio(self, numerator: u32, denominator: u32) -> Self {
        let text = if denominator == 1 {
            format!("{numerator}×")
        } else {
            format!("{numerator}/{denominator}")
        };
        Self {
            goal: self
                .peer
                .map(|peer| (text, peer * f64::from(numerator) / f64::from(denominator))),
            ..self
        }
    }

    fn verdict(&self, limit: f64) -> &'static str {
        match self.ours - limit {
            // A peer cannot cost less than nothing, so the run was disturbed.
            _ if self.peer.is_some_and(|peer| peer <= 0.0) => "not measured",
            gap if gap.abs() < self.noise.unwrap_or(0.0) => "within noise",
            ..=0.0 => "yes",
            _ => "**no**",
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noise = self
            .noise
            .map(|noise| format!(" ± {}", self.unit.show(noise)));
        let cells = [
            Some(self.unit.show(self.ours) + &noise.unwrap_or_default()),
            Some(self.peer_cell.clone()),
            self.peer
                .filter(|peer| *peer > 0.0)
                .map(|peer| Unit::Count.show(self.ours / peer)),
            self.goal.as_ref().map(|(text, _)| format!("≤ {text}")),
            self.goal
                .as_ref()
                .map(|(_, limit)| self.verdict(*limit).to_owned()),
        ];
        write!(
            f,
            "| {} | {} |",
            self.work,
            cells.map(Option::unwrap_or_default).join(" | ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_met_only_beyond_the_noise() {
        let row = |ns: f64| {
            Row::new("w", Unit::Seconds, ns * 1e-9)
                .noise(20e-9)
                .beside("p", 400e-9)
                .at_most_ratio(1, 2)
        };
        assert_eq!(
            row(100.0).to_string(),
            "| w | 100 ns ± 20 ns | p: 400 ns | 0.25 | ≤ 1/2 | yes |"
        );
        assert!(row(190.0).to_string().ends_with("| within noise |"));
        assert!(
            row(1300.0)
                .to_string()
                .ends_with("| 3.25 | ≤ 1/2 | **no** |")
        );
    }
}
