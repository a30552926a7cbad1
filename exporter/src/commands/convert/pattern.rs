//! Rewrites a regular expression from Go's syntax to that of the `regex` crate, with the same meaning.
//!
//! In Go, `\d`, `\s`, `\w` and `\b` are ASCII, a brace that starts no repeat stands for itself, a class does not nest
//! and has no operators, and there are octal escapes and `\Q...\E`. The rest is copied.

/// A pattern, cut at its named groups so that they can be renamed.
#[derive(Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// The opening of a group with this name.
    Capture(String),
}

pub fn translate(source: &str) -> Result<Vec<Piece>, String> {
    let mut cursor = Cursor(source);
    let (mut pieces, mut text) = (Vec::new(), String::new());
    while !cursor.0.is_empty() {
        if cursor.eat("(?P<") || cursor.eat("(?<") {
            let name = cursor.until(">").ok_or("a group's name is not closed")?;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(format!("`{name}` cannot name a group"));
            }
            pieces.extend([
                Piece::Text(std::mem::take(&mut text)),
                Piece::Capture(name.to_owned()),
            ]);
        } else if cursor.eat(r"\Q") {
            let quoted = cursor
                .until(r"\E")
                .unwrap_or_else(|| std::mem::take(&mut cursor.0));
            text += &literal(quoted);
        } else if cursor.eat("[") {
            text += &cursor.class()?;
        } else if let Some(known) = cursor.repeat().or_else(|| cursor.assertion()) {
            text += known;
        } else if let Some(class) = cursor.named_class() {
            text += &class;
        } else if let Some(operator) = cursor.0.get(..1).filter(|next| "().*+?|^$".contains(next)) {
            cursor.eat(operator);
            text += operator;
        } else {
            text += &escape(cursor.character()?, "");
        }
    }
    pieces.push(Piece::Text(text));
    Ok(pieces)
}

/// A pattern that matches just this text.
pub fn literal(text: &str) -> String {
    text.chars()
        .map(|character| escape(character, ""))
        .collect()
}

/// `also` holds the characters that are special only at this place.
fn escape(character: char, also: &str) -> String {
    if cpucache_text::steers_terminal(character) {
        format!(r"\x{{{:x}}}", u32::from(character))
    } else if r"\.+*?()|[]{}^$".contains(character) || also.contains(character) {
        format!(r"\{character}")
    } else {
        character.to_string()
    }
}

/// The source that is left.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let (taken, rest) = self.0.split_at_checked(bytes)?;
        self.0 = rest;
        Some(taken)
    }

    /// The text before `end`. Both are consumed.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.0.split_once(end)?;
        self.0 = rest;
        Some(before)
    }

    fn replace(&mut self, table: &[(&str, &'static str)]) -> Option<&'a str> {
        table
            .iter()
            .find(|(go, _)| self.eat(go))
            .map(|(_, ours)| *ours)
    }

    /// `{n}`, `{n,}` or `{n,m}`, without leading zeros.
    fn repeat(&mut self) -> Option<&'a str> {
        let inside = self.0.strip_prefix('{')?;
        let length = inside
            .find(|c: char| !c.is_ascii_digit() && c != ',')
            .filter(|&at| inside[at..].starts_with('}'))?;
        let is_number = |text: &str| {
            text.parse::<u32>()
                .is_ok_and(|number| number.to_string() == text)
        };
        let (least, most) = inside[..length]
            .split_once(',')
            .unwrap_or((&inside[..length], ""));
        (is_number(least) && (most.is_empty() || is_number(most))).then(|| self.take(length + 2))?
    }

    fn assertion(&mut self) -> Option<&'a str> {
        self.replace(&[
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ])
    }

    /// Each of these is as good inside a class as outside.
    fn named_class(&mut self) -> Option<String> {
        if self.0.starts_with(r"\p") || self.0.starts_with(r"\P") {
            let length = if self.0[2..].starts_with('{') {
                self.0.find('}')? + 1
            } else {
                3
            };
            let class = self.take(length)?;
            return Some(match class.split_once("{^") {
                Some((r"\p", name)) => format!(r"\P{{{name}"),
                Some((_, name)) => format!(r"\p{{{name}"),
                None => class.to_owned(),
            });
        }
        self.replace(&[
            (r"\d", "[0-9]"),
            (r"\D", "[^0-9]"),
            (r"\s", r"[\t\n\f\r ]"),
            (r"\S", r"[^\t\n\f\r ]"),
            (r"\w", "[0-9A-Za-z_]"),
            (r"\W", "[^0-9A-Za-z_]"),
        ])
        .map(str::to_owned)
    }

    /// The rest of a class whose `[` has been consumed.
    fn class(&mut self) -> Result<String, String> {
        const SPECIAL: &str = "-&~:";
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.eat("]") {
            if self.0.is_empty() {
                return Err("a class is not closed".into());
            }
            let posix_length = self.0.strip_prefix("[:").and_then(|rest| rest.find(":]"));
            if let Some(named) = posix_length
                .and_then(|length| self.take(length + 4))
                .map(str::to_owned)
                .or_else(|| self.named_class())
            {
                class += &named;
                continue;
            }
            class += &escape(self.character()?, SPECIAL);
            if !self.0.starts_with("-]") && self.eat("-") {
                class += "-";
                class += &escape(self.character()?, SPECIAL);
            }
        }
        Ok(class + "]")
    }

    /// One character, written as it is or as an escape.
    fn character(&mut self) -> Result<char, String> {
        let is_escape = self.eat(r"\");
        let first = self.0.chars().next().ok_or("it ends too early")?;
        let octal_digits = self
            .0
            .bytes()
            .take(3)
            .take_while(|byte| (b'0'..=b'7').contains(byte))
            .count();
        let from_digits =
            |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
        let character = if is_escape && (first == '0' || octal_digits > 1) {
            from_digits(self.take(octal_digits), 8)
        } else {
            self.take(first.len_utf8());
            match first {
                _ if !is_escape || first.is_ascii() && !first.is_ascii_alphanumeric() => {
                    Some(first)
                }
                'x' if self.eat("{") => from_digits(self.until("}"), 16),
                'x' => from_digits(self.take(2), 16),
                'a' => Some('\x07'),
                'f' => Some('\x0c'),
                'n' => Some('\n'),
                'r' => Some('\r'),
                't' => Some('\t'),
                'v' => Some('\x0b'),
                _ => None,
            }
        };
        character.ok_or_else(|| format!(r"Go has no such escape as the one at `\{first}`"))
    }
}
