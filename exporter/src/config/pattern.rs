//! Compiles `cmdline` patterns, within a limit for each and a limit for all.

use regex::{Regex, RegexBuilder};

const MAX_SOURCE_BYTES: usize = 4096;
/// `regex` does not tell a compiled size, so a pattern is charged the first of these that it fits.
const SIZES: [usize; 5] = [16 << 10, 64 << 10, 256 << 10, 1 << 20, MAX_SIZE];
const MAX_SIZE: usize = 4 << 20;
const MAX_TOTAL_SIZE: usize = 64 << 20;
/// Ignoring case in a wide Unicode class takes milliseconds, and leaves nothing for a size limit to see.
const MAX_FOLDED_CLASSES: usize = 256;
const ADVICE: &str = r"use fewer repeats, or `[a-z0-9_]` for `\w`";

#[derive(Default)]
pub struct Compiler {
    total_size: usize,
    folded_classes: usize,
}

impl Compiler {
    pub fn compile(&mut self, source: &str) -> Result<Regex, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!(
                "the pattern is longer than {MAX_SOURCE_BYTES} bytes"
            ));
        }
        self.folded_classes += folded_classes(source);
        if self.folded_classes > MAX_FOLDED_CLASSES {
            return Err(format!(
                "the patterns ignore case in more than {MAX_FOLDED_CLASSES} classes; write `(?i-u)`"
            ));
        }
        for size in SIZES {
            if self.total_size + size > MAX_TOTAL_SIZE {
                return Err(format!(
                    "the patterns compile to more than {} MiB in all; {ADVICE}",
                    MAX_TOTAL_SIZE >> 20
                ));
            }
            // Anyone's command line can fill the matcher's cache, so that is bounded too.
            match RegexBuilder::new(source)
                .size_limit(size)
                .dfa_size_limit(4 * size)
                .build()
            {
                Ok(pattern) => {
                    self.total_size += size;
                    return Ok(pattern);
                }
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(error) => {
                    let drawing = error.to_string();
                    let cause = drawing.rsplit("error: ").next().unwrap_or_default();
                    return Err(format!("`{source}` is not a regular expression: {cause}"));
                }
            }
        }
        Err(format!(
            "the pattern compiles to more than {} MiB; {ADVICE}",
            MAX_SIZE >> 20
        ))
    }
}

/// At most how many classes a pattern has whose Unicode case it ignores.
fn folded_classes(source: &str) -> usize {
    let mut flags = source
        .split("(?")
        .skip(1)
        .filter_map(|group| group.split([':', ')', '<']).next());
    let is_folded = flags.any(|flags| flags.contains('i') && !flags.contains("-u"));
    if is_folded {
        ["[", r"\p", r"\P"]
            .iter()
            .map(|class| source.matches(class).count())
            .sum()
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_is_slow_to_fold_is_refused_and_its_ascii_form_is_not() {
        let refusal = Compiler::default()
            .compile(&format!("(?i){}", r"\p{Any}".repeat(300)))
            .unwrap_err();
        assert!(refusal.contains("(?i-u)"), "{refusal}");
        for flags in ["(?i-u)", "(?P<id>x)"] {
            assert!(
                Compiler::default()
                    .compile(&format!("{flags}{}", "[a-z]".repeat(300)))
                    .is_ok()
            );
        }
    }
}
