//! Makes other people's text safe for a terminal.

use std::borrow::Cow;

/// Whether a character of someone else's text could move a terminal's cursor, start a line or reverse the text.
pub fn steers_terminal(character: char) -> bool {
    let changes_direction_or_line = matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || changes_direction_or_line
}

/// Escapes whatever could move a terminal's cursor, recolour it or reorder a line. Any process can choose its name.
///
/// ```
/// use cpucache_text::printable;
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
