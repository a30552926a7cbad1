//! Makes other people's text safe for a terminal.

use std::borrow::Cow;

use cpucache_pmu::table::steers_terminal;

/// Escapes whatever could move a terminal's cursor, recolour it or reorder a line. Any process can choose its name.
///
/// ```
/// use cpucache_sampler::run::printable;
///
/// assert_eq!(printable("café 数据"), "café 数据");
/// assert_eq!(printable("a\x1b[2J\n\u{202e}"), r"a\u{1b}[2J\n\u{202e}");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers_terminal) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        if steers_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe.into()
}
