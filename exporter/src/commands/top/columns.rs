//! The table's columns: which exist, which fit, and what their cells say.

use cpucache_pmu::metric::CacheReads;
use cpucache_pmu::{Kind, Level, Measure};
use cpucache_text::printable;

use super::history::{History, REMEMBERED, Rate, Row, View};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const NARROWEST_NAME: usize = 10;
const NARROWEST_TREND: usize = 8;
pub const GAP: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Pid,
    Name,
    Target,
    Container,
    Processes,
    Rate(Rate),
    MissRatio(Level),
    InstructionsPerCycle,
    /// A sparkline of this rate.
    Trend(Rate),
}

impl Column {
    /// Every column that has something to say about these rows, from left to right.
    pub fn all(history: &History, view: View, rows: &[&Row]) -> Vec<Self> {
        let mut columns = match view {
            View::Processes => vec![Self::Pid, Self::Name],
            View::Targets | View::Containers => vec![Self::Name, Self::Processes],
        };
        columns.extend(
            rows.iter()
                .any(|row| !row.target.is_empty())
                .then_some(Self::Target),
        );
        columns.extend(
            rows.iter()
                .any(|row| !row.container.is_empty())
                .then_some(Self::Container),
        );
        for rate in history.rates() {
            columns.push(Self::Rate(rate));
            let has_ratio = |&level: &Level| history.measures(&Measure::Reads(level, Kind::Access));
            let level = Level::ALL
                .into_iter()
                .find(|&level| Rate::misses(level) == rate);
            columns.extend(level.filter(has_ratio).map(Self::MissRatio));
            if rate == Rate::Cpu
                && history.measures(&Measure::Cycles)
                && history.measures(&Measure::Instructions)
            {
                columns.push(Self::InstructionsPerCycle);
            }
        }
        columns
    }

    /// The columns that fit in `room`, with their widths. The name and the sorted column always stay.
    pub fn fit(
        mut columns: Vec<Self>,
        history: &History,
        rows: &[&Row],
        sort: Rate,
        room: usize,
    ) -> Vec<(Self, usize)> {
        columns.push(Self::Trend(sort));
        let mut fitted: Vec<_> = columns
            .into_iter()
            .map(|it| (it, it.least_width(history)))
            .collect();
        let used = |fitted: &[(Self, usize)]| {
            fitted.iter().map(|(_, width)| width + GAP).sum::<usize>() - GAP
        };
        while used(&fitted) > room && fitted.len() > 2 {
            let least_missed =
                (0..fitted.len()).max_by_key(|&at| fitted[at].0.dispensability(sort));
            fitted.remove(least_missed.unwrap_or(0));
        }
        let (mut spare, shortfall) = (
            room.saturating_sub(used(&fitted)),
            used(&fitted).saturating_sub(room),
        );
        for (column, width) in fitted.iter_mut().filter(|(column, _)| column.is_text()) {
            let wanted = match column {
                Self::Trend(_) => REMEMBERED,
                _ => rows
                    .iter()
                    .map(|row| column.cell(history, row, 0).chars().count())
                    .max()
                    .unwrap_or(0),
            };
            let extra = wanted.saturating_sub(*width).min(spare);
            *width = (*width + extra).saturating_sub(shortfall);
            spare -= extra;
        }
        fitted
    }

    pub fn is_text(self) -> bool {
        matches!(
            self,
            Self::Name | Self::Target | Self::Container | Self::Trend(_)
        )
    }

    pub fn title(self, history: &History) -> String {
        match self {
            Self::Pid => "PID",
            Self::Name => "NAME",
            Self::Target => "TARGET",
            Self::Container => "CONTAINER",
            Self::Processes => "PROCS",
            Self::Rate(Rate::Cpu) => "CPU%",
            Self::Rate(Rate::L1) => "L1MISS",
            Self::Rate(Rate::L2) => "L2MISS",
            Self::Rate(Rate::Llc) => "LLCMISS",
            Self::Rate(Rate::Faults) => "FAULTS",
            Self::Rate(Rate::Switches) => "SWITCH",
            Self::Rate(Rate::Event(at)) => {
                return printable(&history.latest.columns[at].measure.to_string()).into();
            }
            Self::MissRatio(Level::L1) => "L1%",
            Self::MissRatio(Level::L2) => "L2%",
            Self::MissRatio(Level::Llc) => "LLC%",
            Self::InstructionsPerCycle => "IPC",
            Self::Trend(_) => "TREND",
        }
        .to_owned()
    }

    /// A sparkline fills `width`; other cells take no notice of it.
    pub fn cell(self, history: &History, row: &Row, width: usize) -> String {
        let latest = row.gains.back();
        let count = |measure| history.count(latest?, &measure);
        let rate = |rate| history.rate(latest?, rate);
        match self {
            Self::Pid => row.pid.map(|pid| pid.to_string()),
            Self::Name if row.pid.is_some() && row.processes == 0 => {
                Some(format!("({})", row.name))
            }
            Self::Name => Some(row.name.clone()),
            Self::Target => Some(row.target.clone()),
            Self::Container => Some(row.container.clone()),
            Self::Processes => Some(row.processes.to_string()),
            Self::Rate(Rate::Cpu) => rate(Rate::Cpu).map(percent),
            Self::Rate(other) => rate(other).map(compact),
            Self::MissRatio(level) => {
                let [accesses, misses] =
                    Kind::ALL.map(|kind| count(Measure::Reads(level, kind)).map(|it| it as f64));
                CacheReads { accesses, misses }.miss_ratio().map(percent)
            }
            Self::InstructionsPerCycle => count(Measure::Instructions)
                .zip(count(Measure::Cycles).filter(|&cycles| cycles > 0))
                .map(|(instructions, cycles)| {
                    format!("{:.2}", instructions as f64 / cycles as f64)
                }),
            Self::Trend(of) => {
                let recent = row.gains.iter().skip(row.gains.len().saturating_sub(width));
                let rates: Vec<_> = recent
                    .map(|gain| history.rate(gain, of).unwrap_or(0.0))
                    .collect();
                Some(format!("{:>width$}", sparkline(&rates)))
            }
        }
        .unwrap_or_else(|| "-".into())
    }

    fn least_width(self, history: &History) -> usize {
        match self {
            Self::Pid => 7,
            Self::Name | Self::Target | Self::Container => NARROWEST_NAME,
            Self::Trend(_) => NARROWEST_TREND,
            Self::MissRatio(_) | Self::InstructionsPerCycle | Self::Processes => 5,
            // One more for the mark on the sorted column.
            Self::Rate(_) => self.title(history).chars().count().max(6) + 1,
        }
    }

    /// The column with the highest number goes first when room is short.
    fn dispensability(self, sort: Rate) -> u8 {
        match self {
            Self::Name => 0,
            Self::Rate(rate) if rate == sort => 0,
            Self::Pid => 1,
            Self::MissRatio(level) if Rate::misses(level) == sort => 2,
            Self::Rate(Rate::Cpu) => 3,
            Self::Trend(_) => 4,
            Self::Rate(Rate::L1 | Rate::L2 | Rate::Llc) => 5,
            Self::Rate(Rate::Event(_)) | Self::InstructionsPerCycle => 6,
            Self::Container => 7,
            Self::MissRatio(_) => 8,
            Self::Rate(Rate::Faults) | Self::Processes => 9,
            Self::Rate(Rate::Switches) => 10,
            Self::Target => 11,
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}", share * 100.0)
}

/// Three digits and a prefix, such as `12.3M`.
pub fn compact(rate: f64) -> String {
    let (mut value, mut prefix) = (rate, "");
    for larger in ["k", "M", "G", "T", "P"] {
        if value >= 999.5 {
            (value, prefix) = (value / 1000.0, larger);
        }
    }
    let places = if prefix.is_empty() {
        usize::from(0.0 < value && value < 0.95)
    } else {
        usize::from(value < 99.95)
    };
    format!("{value:.places$}{prefix}")
}

/// Bars from zero to the row's own peak. Only zero is blank.
fn sparkline(rates: &[f64]) -> String {
    let peak = rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    rates
        .iter()
        .map(|rate| BARS[(rate / peak * 8.0).ceil() as usize])
        .collect()
}
