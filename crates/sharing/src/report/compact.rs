//! A finding on one line, in the format of libkperf's `pmu_datasrc`.

use super::{Finding, Side, Verdict, plain};

fn field(value: Option<impl ToString>) -> String {
    value.map_or("UNKNOWN".to_owned(), |value| {
        plain(&value.to_string()).replace('|', " ")
    })
}

fn code(side: &Side) -> String {
    let frame = &side.location.frame;
    format!(
        "{}|{}@{}|{}",
        frame.address,
        field(frame.function.as_ref()),
        field(frame.module_name()),
        field(frame.line)
    )
}

impl Finding {
    /// `FS|1|0xPC|func@module|LINE|0xPC|func@module|LINE|SS|0xCACHELINE|adjacent;+0x0/+0x8;8B/8B`
    pub fn to_line(&self) -> String {
        let [a, b] = &self.sides;
        let verdict = if self.verdict == Verdict::FalseSharing {
            "FS"
        } else {
            "TS"
        };
        let kind = if b.direction.stores() { "SS" } else { "SL" };
        let abuts = |low: &Side, high: &Side| {
            low.width
                .is_some_and(|width| low.offset + width == high.offset)
        };
        let distance = if abuts(a, b) || abuts(b, a) {
            "adjacent"
        } else {
            "same-line"
        };
        let [a_width, b_width] =
            [a, b].map(|side| field(side.width.map(|width| format!("{width}B"))));
        let hint = format!(
            "{distance};+{:#x}/+{:#x};{a_width}/{b_width}",
            a.offset, b.offset
        );
        format!(
            "{verdict}|{}|{}|{}|{kind}|{}|{hint}",
            self.rank,
            code(a),
            code(b),
            self.cache_line
        )
    }
}
