//! Writes the Grafana dashboards and the recording rules, so that each query is defined once.
//!
//! After a change here, run `cargo run -p cpucache-dashboards` and commit what it writes to `dashboards/`.

#![forbid(unsafe_code)]

mod boards;
mod grafana;
mod promql;
mod rules;

use std::path::{Path, PathBuf};

fn files() -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../dashboards");
    let boards = boards::all().map(|board| {
        let path = folder.join(board.name).with_extension("json");
        let mut json = board.into_json();
        // Another crate in the build may turn on serde_json's `preserve_order`.
        json.sort_all_objects();
        (path, format!("{json:#}\n"))
    });
    boards
        .into_iter()
        .chain([(folder.join("rules/recording.yaml"), rules::recording())])
        .collect()
}

fn main() -> std::io::Result<()> {
    files()
        .into_iter()
        .try_for_each(|(path, text)| std::fs::write(path, text))
}

#[test]
fn the_committed_files_are_current() {
    for (path, text) in files() {
        let is_current = std::fs::read_to_string(&path).unwrap() == text;
        assert!(
            is_current,
            "{} is out of date: run `cargo run -p cpucache-dashboards`",
            path.display()
        );
    }
}
