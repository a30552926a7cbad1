//! A flame graph that zooms without any script.
//!
//! It is nested boxes of XHTML inside an SVG, so a browser opens it under the name `.svg` and `.html` alike.

use std::hash::BuildHasher;
use std::io::{self, Write};

use cpucache_text::printable;
use foldhash::fast::FixedState;
use html_escape::encode_quoted_attribute;

use crate::profile::{Profile, Weight};

const STYLE: &str = include_str!("flame_graph.css");
const ROW_PIXELS: usize = 18;
/// The page's padding, title and hint.
const MARGIN_PIXELS: usize = 70;
/// Frames with less of the total are left out, which bounds the file's size.
const MIN_SHARE: f64 = 0.0005;
/// XML parsers refuse more than 256 levels of nesting.
const MAX_DEPTH: usize = 240;

/// A stack's names, outermost first, and its weight.
type Path<'a> = (Vec<&'a str>, Weight);

impl Profile {
    /// Writes a flame graph as an SVG file for a browser.
    pub fn write_flame_graph(&self, mut out: impl Write) -> io::Result<()> {
        let paths: Vec<Path> = self.paths().into_iter().collect();
        let total = self.total().count;
        let mut graph = Graph {
            profile: self,
            total,
            boxes: Vec::new(),
            frames: 0,
            rows: 0,
        };
        graph.frame("all", &paths, 0, total)?;

        let height = graph.rows * ROW_PIXELS + MARGIN_PIXELS;
        let title = escaped(&format!(
            "{}: {} in {:.1} s",
            self.metric.event,
            self.metric.format(total),
            self.duration.as_secs_f64()
        ));
        writeln!(
            out,
            "<?xml version='1.0' encoding='UTF-8'?>\n\
             <svg xmlns='http://www.w3.org/2000/svg' width='100%' height='{height}'>\
             <title>{title}</title><style>{STYLE}</style>\n\
             <foreignObject width='100%' height='100%'><div xmlns='http://www.w3.org/1999/xhtml' class='page'>\
             <h1>{title}</h1><p>Callees are below their callers. Click a frame to zoom in, and \"all\" to zoom out.</p>"
        )?;
        out.write_all(&graph.boxes)?;
        writeln!(out, "</div></foreignObject></svg>")
    }
}

struct Graph<'a> {
    profile: &'a Profile,
    total: u64,
    boxes: Vec<u8>,
    frames: usize,
    rows: usize,
}

impl Graph<'_> {
    /// Draws a frame and its callees. `paths` are sorted, and agree in their first `depth` names.
    fn frame(&mut self, name: &str, paths: &[Path], depth: usize, caller: u64) -> io::Result<()> {
        let mut weight = Weight::default();
        for (_, own) in paths {
            weight += *own;
        }
        let fraction_of = |whole: u64| match whole {
            0 => 1.0,
            _ => weight.count as f64 / whole as f64,
        };
        let share = fraction_of(self.total);
        if share < MIN_SHARE || depth > MAX_DEPTH {
            return Ok(());
        }
        self.frames += 1;
        self.rows = self.rows.max(depth + 1);
        writeln!(
            self.boxes,
            "<div class='frame' style='width:{width:.3}%'><a id='f{id}' href='#f{id}' \
             style='background:hsl({hue},85%,68%)' title='{name}: {count}, {percent:.2}%'>{name}</a>",
            // Rounded down, so that the callees never overflow their row.
            width = (fraction_of(caller) * 1e5).floor() / 1e3,
            id = self.frames,
            hue = 8 + FixedState::default().hash_one(name) % 44,
            name = escaped(name),
            count = self.profile.metric.format(weight.count),
            percent = 100.0 * share,
        )?;
        for callee in paths.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
            if let Some(name) = callee[0].0.get(depth) {
                self.frame(name, callee, depth + 1, weight.count)?;
            }
        }
        write!(self.boxes, "</div>")
    }
}

fn escaped(text: &str) -> String {
    // XML allows neither control characters nor these two, even as references.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    encode_quoted_attribute(&text).into_owned()
}

#[cfg(test)]
mod tests {
    use crate::Profile;

    fn draw(stacks: &[(&str, u64)]) -> String {
        let mut svg = Vec::new();
        Profile::example(stacks)
            .write_flame_graph(&mut svg)
            .unwrap();
        String::from_utf8(svg).unwrap()
    }

    #[test]
    fn a_frame_is_as_wide_as_its_part_of_its_caller() {
        let svg = draw(&[("main", 500), ("main;a", 500), ("main;b;c", 1000)]);
        let width_of = |name: &str| {
            let line = svg.lines().find(|it| it.ends_with(&format!(">{name}</a>")));
            let after = line.unwrap().split("width:").nth(1).unwrap();
            after.split('%').next().unwrap().to_owned()
        };
        assert_eq!(
            ["main", "a", "b", "c"].map(width_of),
            ["100.000", "25.000", "50.000", "100.000"]
        );
        assert_eq!(svg.matches("<div").count(), svg.matches("</div>").count());
    }

    #[test]
    fn a_name_stays_text() {
        let svg = draw(&[("<script>' onclick='x\u{1}\u{ffff}", 100)]);
        for markup in ["<script", "' onclick", "\u{1}", "\u{ffff}"] {
            assert!(!svg.contains(markup), "{markup}");
        }
    }
}
