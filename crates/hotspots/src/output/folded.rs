//! Folded stacks: a line for each stack, with its functions outermost first and then its count.

use std::collections::BTreeMap;
use std::io::{self, Write};

use cpucache_text::printable;

use crate::profile::{Profile, Weight};

impl Profile {
    /// Writes the text that flamegraph.pl, inferno and speedscope read.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        for (path, weight) in self.paths() {
            // A semicolon, as in Rust's `[u8; 4]` and the JVM's signatures, would split a frame in two.
            let names: Vec<_> = path
                .iter()
                .map(|name| printable(name).replace(';', ":"))
                .collect();
            writeln!(out, "{} {}", names.join(";"), weight.count)?;
        }
        Ok(())
    }

    /// The stacks by their names alone, in alphabetical order.
    pub(super) fn paths(&self) -> BTreeMap<Vec<&str>, Weight> {
        let mut paths = BTreeMap::<_, Weight>::new();
        for stack in &self.stacks {
            *paths.entry(self.path_of(stack).collect()).or_default() += stack.weight;
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use crate::Profile;

    #[test]
    fn equal_paths_merge_and_no_name_adds_a_frame_or_a_line() {
        let mut profile = Profile::example(&[("main;a+b", 100), ("main;a;b", 200), ("x", 5)]);
        profile.locations[5].frames[0].function = "f<[u8; 4]>\nfake 9".into();
        let mut text = Vec::new();
        profile.write_folded(&mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let [odd, merged] = text.lines().collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        assert_eq!(merged, "app;main;a;b 300");
        assert!(odd.starts_with("app;f<[u8: 4]>") && odd.ends_with(" 5"));
    }
}
