//! What to try, in the terms of the program's language.

use super::{Frame, Side, ThreadUse, Verdict};

pub(super) fn fix(
    verdict: Verdict,
    [a, b]: &[Side; 2],
    threads: &[ThreadUse],
    line_size: u16,
) -> String {
    let (a_frame, b_frame) = (&a.location.frame, &b.location.frame);
    let padding = padding(a_frame, line_size);
    let same_code = a_frame.address == b_frame.address
        || a_frame.line.is_some() && (&a_frame.file, a_frame.line) == (&b_frame.file, b_frame.line);
    let is_written = |offset| {
        threads
            .iter()
            .flat_map(|it| &it.written)
            .any(|bytes| bytes.contains(offset))
    };
    let both_written =
        b.direction.stores() || verdict == Verdict::FalseSharing && is_written(&b.offset);
    match (verdict, both_written) {
        (Verdict::FalseSharing, false) => {
            format!("Move what is only read away from what is written, with {padding} on each.")
        }
        (Verdict::FalseSharing, true) if same_code => {
            format!("Give each thread's element its own line, with {padding} on its type.")
        }
        (Verdict::FalseSharing, true) => {
            format!("Put the two on different lines, with {padding} on each.")
        }
        (Verdict::TrueSharing, false) => {
            "Padding will not help. Write less often, or let each reader keep a copy.".to_owned()
        }
        (Verdict::TrueSharing, true) => {
            "Padding will not help. Split the data or its lock between threads, or batch the updates.".to_owned()
        }
    }
}

fn padding(frame: &Frame, line_size: u16) -> String {
    let extension = frame.file.as_deref().and_then(|file| file.rsplit_once('.'));
    match extension {
        Some((_, "rs")) => format!("#[repr(align({line_size}))]"),
        Some((_, "go")) => "a cpu.CacheLinePad field".to_owned(),
        None if frame.module.as_deref() == Some("[jit]") => format!("{line_size} bytes of padding"),
        _ => format!("alignas({line_size})"),
    }
}
