//! Reads a node as the kind of value that a key takes, in each way that people write it.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::slice;
use std::time::Duration;

use super::document::{Entry, Fault, Node, Value};
use crate::duration;

/// The message for a word that is not among `valid`.
pub fn unknown_key(key: &str, valid: &[&str]) -> String {
    match cpucache_text::nearest(key, valid.iter().copied()) {
        Some(nearest) => format!("unknown key `{key}`; did you mean `{nearest}`?"),
        None => format!(
            "unknown key `{key}`; the keys here are `{}`",
            valid.join("`, `")
        ),
    }
}

/// A map whose keys are all known.
pub struct Fields<'a>(&'a [Entry]);

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.0
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| &entry.value)
    }

    /// Sets `setting` if the key is there.
    pub fn read<T>(
        &self,
        key: &str,
        setting: &mut T,
        read: impl FnOnce(&Node) -> Result<T, Fault>,
    ) -> Result<(), Fault> {
        self.get(key)
            .map_or(Ok(()), |node| read(node).map(|value| *setting = value))
    }

    /// Reads the value, if the key is there and has one.
    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node) -> Result<T, Fault>,
    ) -> Result<Option<T>, Fault> {
        self.get(key)
            .filter(|node| !node.is_blank())
            .map(read)
            .transpose()
    }
}

impl Node {
    pub fn is_blank(&self) -> bool {
        matches!(self.value, Value::Null) || self.text().is_ok_and(|text| text.trim().is_empty())
    }

    pub fn entries(&self) -> Result<&[Entry], Fault> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.fault("expected `key: value` pairs, with a space after each colon")),
        }
    }

    /// A map of any keys to text.
    pub fn pairs(&self) -> Result<BTreeMap<String, String>, Fault> {
        self.entries()?
            .iter()
            .map(|entry| Ok((entry.key.clone(), entry.value.text()?.to_owned())))
            .collect()
    }

    pub fn fields(&self, valid: &[&str]) -> Result<Fields<'_>, Fault> {
        let entries = self.entries()?;
        match entries
            .iter()
            .find(|entry| !valid.contains(&entry.key.as_str()))
        {
            Some(entry) => Err(entry.fault(unknown_key(&entry.key, valid))),
            None => Ok(Fields(entries)),
        }
    }

    /// A single value is a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => slice::from_ref(self),
        }
    }

    /// Reads each item, and refuses one that is written twice.
    pub fn distinct<T>(
        &self,
        mut read: impl FnMut(&Node) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut seen = HashSet::new();
        let read_once = |item| {
            let (value, text) = (read(item)?, Node::word(item)?);
            if seen.insert(text.clone()) {
                Ok(value)
            } else {
                Err(item.fault(format!("`{text}` is listed twice")))
            }
        };
        self.items().iter().map(read_once).collect()
    }

    /// Text that is taken letter for letter.
    pub fn text(&self) -> Result<&str, Fault> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Err(self.fault("a value is missing")),
            Value::List(_) => Err(self
                .fault("expected one value, not a list; put it in quotes if it starts with `[`")),
            Value::Map(_) => {
                Err(self.fault("expected one value, not a map; put it in quotes if it holds `: `"))
            }
        }
    }

    /// Text that is to be parsed.
    pub fn word(&self) -> Result<String, Fault> {
        Ok(self.text()?.trim().to_owned())
    }

    pub fn parse<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Fault> {
        parse(&self.word()?).map_err(|error| self.fault(error))
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        self.parse(|word| {
            flag(word).ok_or_else(|| format!("`{word}` is neither `true` nor `false`"))
        })
    }

    pub fn whole_number(&self, range: RangeInclusive<usize>) -> Result<usize, Fault> {
        self.parse(|word| {
            // Helm may write a million as `1e+06`.
            let whole = word
                .parse()
                .ok()
                .filter(|number: &f64| *number >= 0.0 && number.fract() == 0.0);
            let number = whole
                .map(|number| number as usize)
                .filter(|number| range.contains(number));
            number.ok_or_else(|| {
                format!(
                    "`{word}` is not a whole number from {} to {}",
                    range.start(),
                    range.end()
                )
            })
        })
    }

    pub fn duration(&self, allowed: RangeInclusive<Duration>) -> Result<Duration, Fault> {
        self.parse(|word| duration::parse(word, allowed))
    }

    /// A share above zero, or `None` for `off`.
    pub fn share(&self) -> Result<Option<f64>, Fault> {
        self.parse(|word| {
            let (digits, whole) = word
                .strip_suffix('%')
                .map_or((word, 1.0), |digits| (digits.trim_end(), 100.0));
            match digits.parse().map(|number: f64| number / whole) {
                Ok(share) if share > 0.0 && share <= 1.0 => Ok(Some(share)),
                _ if flag(word) == Some(false) => Ok(None),
                _ => Err(format!(
                    "`{word}` is not `off`, or a share above 0 and up to 1, such as `0.02` or `2%`"
                )),
            }
        })
    }
}

/// YAML 1.1 tools, Helm among them, turn any of these words into any other.
fn flag(word: &str) -> Option<bool> {
    match word.to_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}
