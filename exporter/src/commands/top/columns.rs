//! The table's columns: which exist, which fit, and what their cells say.

use cpucache_pmu::Level;
use cpucache_text::printable;

use super::figure::Figure;
use super::history::{History, REMEMBERED, Row, View};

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
    Figure(Figure),
    /// The share of a target's cycles that it lost to others.
    Lost,
    Culprit,
    /// The least share of the time that a row's counters ran.
    Counted,
    /// A sparkline of this figure.
    Trend(Figure),
}

impl Column {
    /// Every column that has something to say about these rows, from left to right.
    pub fn all(history: &History, view: View, rows: &[&Row]) -> Vec<Self> {
        let mut columns = match view {
            View::Processes => vec![Self::Pid, Self::Name],
            View::Threads => vec![Self::Name],
            View::Targets | View::Containers => vec![Self::Name, Self::Processes],
        };
        if view == View::Threads || rows.iter().any(|row| *row.target != row.name) {
            columns.push(Self::Target);
        }
        if view == View::Processes && rows.iter().any(|row| row.container.is_some()) {
            columns.push(Self::Container);
        }
        if view == View::Targets && !history.slowdowns.is_empty() {
            columns.extend([Self::Lost, Self::Culprit]);
        }
        let figures = Figure::measured(&history.latest);
        columns.extend(figures.iter().copied().map(Self::Figure));
        if rows
            .iter()
            .any(|row| history.estimated_from(row, &figures).is_some())
        {
            columns.push(Self::Counted);
        }
        columns
    }

    pub fn figure(self) -> Option<Figure> {
        match self {
            Self::Figure(figure) => Some(figure),
            _ => None,
        }
    }

    /// The columns that fit in `room`, with their widths. The name and the sorted column always stay.
    pub fn fit(
        history: &History,
        view: View,
        rows: &[&Row],
        sort: Figure,
        room: usize,
    ) -> Vec<(Self, usize)> {
        let mut columns = Self::all(history, view, rows);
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
                (0..fitted.len()).max_by_key(|&at| fitted[at].0.dispensability(view, sort));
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
            Self::Name | Self::Target | Self::Container | Self::Culprit | Self::Trend(_)
        )
    }

    pub fn title(self, history: &History) -> String {
        match self {
            Self::Pid => "PID",
            Self::Name => "NAME",
            Self::Target => "TARGET",
            Self::Container => "CONTAINER",
            Self::Processes => "PROCS",
            Self::Lost => "LOST%",
            Self::Culprit => "CULPRIT",
            Self::Counted => "COUNTED%",
            Self::Trend(_) => "TREND",
            Self::Figure(figure) => match figure {
                Figure::Cpu => "CPU%",
                Figure::Wait => "WAIT%",
                Figure::Memory => "MEM%",
                Figure::Rest => "REST%",
                Figure::Ipc => "IPC",
                Figure::Stall => "STALL%",
                Figure::Fill => "FILL",
                Figure::L1 => "L1MISS",
                Figure::L2 => "L2MISS",
                Figure::Llc => "LLCMISS",
                Figure::MissRatio(Level::L1) => "L1%",
                Figure::MissRatio(Level::L2) => "L2%",
                Figure::MissRatio(Level::Llc) => "LLC%",
                Figure::Mpki => "MPKI",
                Figure::Faults => "FAULTS",
                Figure::Switches => "SWITCH",
                Figure::Migrations => "MIGR",
                Figure::Event(at) => {
                    return printable(&history.latest.columns[at].measure.to_string()).into();
                }
            },
        }
        .to_owned()
    }

    /// A sparkline fills `width`; other cells take no notice of it.
    pub fn cell(self, history: &History, row: &Row, width: usize) -> String {
        let slowdown = || history.slowdown(&row.target);
        let text = match self {
            Self::Pid => row.pid.map(|pid| pid.to_string()),
            Self::Name if row.pid.is_some() && row.processes == 0 => {
                Some(format!("({})", row.name))
            }
            Self::Name => Some(row.name.clone()),
            Self::Target => Some(row.target.to_string()),
            Self::Container => row.container.clone(),
            Self::Processes => Some(row.processes.to_string()),
            Self::Figure(figure) => history.value(row, figure).map(|value| {
                let is_estimate = history.estimated_from(row, &[figure]).is_some();
                format!(
                    "{}{}",
                    if is_estimate { "~" } else { "" },
                    number(figure, value)
                )
            }),
            Self::Lost => slowdown().map(|slowdown| percent(slowdown.lost_share)),
            Self::Culprit => {
                slowdown().and_then(|slowdown| Some(slowdown.culprits.first()?.target.clone()))
            }
            Self::Counted => Some(percent(
                history
                    .estimated_from(row, &Figure::measured(&history.latest))
                    .unwrap_or(1.0),
            )),
            Self::Trend(figure) => {
                let recent = row.gains.iter().skip(row.gains.len().saturating_sub(width));
                let values: Vec<_> = recent
                    .map(|gain| figure.value(gain, &history.latest).unwrap_or(0.0))
                    .collect();
                Some(format!("{:>width$}", sparkline(&values)))
            }
        };
        printable(text.as_deref().unwrap_or("-")).into_owned()
    }

    fn least_width(self, history: &History) -> usize {
        let title = self.title(history).chars().count();
        match self {
            Self::Pid => 7,
            Self::Name | Self::Target | Self::Container | Self::Culprit => NARROWEST_NAME,
            Self::Trend(_) => NARROWEST_TREND,
            Self::Processes | Self::Lost | Self::Counted => title,
            // Large machines reach `12800.0`, and a fill `~12.3GB`.
            Self::Figure(Figure::Cpu | Figure::Fill) => 7,
            // One more for the mark of an estimate, or of the sorted column.
            Self::Figure(_) => title.max(5) + 1,
        }
    }

    /// The column with the highest number goes first when room is short.
    fn dispensability(self, view: View, sort: Figure) -> u8 {
        match self {
            Self::Name => 0,
            Self::Figure(figure) if figure == sort => 0,
            Self::Pid | Self::Lost => 1,
            Self::Figure(Figure::MissRatio(level)) if Figure::misses(level) == sort => 2,
            Self::Figure(Figure::Cpu) | Self::Culprit => 3,
            Self::Figure(Figure::Wait | Figure::Stall | Figure::Fill | Figure::Ipc) => 4,
            Self::Figure(Figure::Llc | Figure::Event(_)) | Self::Trend(_) => 5,
            Self::Figure(Figure::Mpki | Figure::Memory) | Self::Container => 6,
            Self::Figure(Figure::Rest | Figure::L1 | Figure::L2) | Self::Counted => 7,
            Self::Figure(Figure::MissRatio(_)) => 8,
            Self::Figure(Figure::Faults) | Self::Processes => 9,
            Self::Figure(Figure::Switches | Figure::Migrations) => 10,
            // It tells one service's `worker` threads from another's.
            Self::Target if view == View::Threads => 2,
            Self::Target => 11,
        }
    }
}

fn number(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Ipc | Figure::Mpki if value < 99.995 => format!("{value:.2}"),
        Figure::Ipc | Figure::Mpki => compact(value),
        Figure::Fill => compact(value) + "B",
        _ if figure == Figure::Cpu || figure.is_ratio() => percent(value),
        _ => compact(value),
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
