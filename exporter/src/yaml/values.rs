//! Types for the fields of a file, which take a value in each way that people write it.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::{FAILED_ENTRY, Fault, SOURCE};
use crate::duration;

pub(super) const PAIRS: &str = "`key: value` pairs, with a space after each colon";

/// A key that may be left out. Unlike an `Option`, it is given even when it has no value.
#[derive(Debug)]
pub struct Key<T>(pub Option<T>);

impl<T> Default for Key<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Key<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(|value| Self(Some(value)))
    }
}

impl Key<Text> {
    /// The value, unless the key is left out or blank.
    pub fn filled(&self) -> Option<&Text> {
        self.0.as_ref().filter(|text| !text.is_blank())
    }
}

impl<T> Key<T> {
    /// Sets `setting` if the key is given.
    pub fn read<U>(
        &self,
        setting: &mut U,
        read: impl FnOnce(&T) -> Result<U, Fault>,
    ) -> Result<(), Fault> {
        if let Some(value) = &self.0 {
            *setting = read(value)?;
        }
        Ok(())
    }
}

/// One value, as it was written: `1.10` does not become `1.1`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "List")]
pub struct Text {
    text: Option<String>,
    line: u64,
}

impl TryFrom<List> for Text {
    type Error = &'static str;

    fn try_from(mut list: List) -> Result<Self, Self::Error> {
        if !list.is_bare {
            return Err("expected one value, not a list; put it in quotes if it starts with `[`");
        }
        Ok(list.items.pop().unwrap_or(Self {
            text: None,
            line: list.line,
        }))
    }
}

impl Text {
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault::new(self.line, message)
    }

    pub fn is_blank(&self) -> bool {
        self.text.as_ref().is_none_or(|text| text.trim().is_empty())
    }

    /// The text letter for letter.
    pub fn text(&self) -> Result<&str, Fault> {
        self.text
            .as_deref()
            .ok_or_else(|| self.fault("a value is missing"))
    }

    /// The text without surrounding space.
    pub fn word(&self) -> Result<String, Fault> {
        Ok(self.text()?.trim().to_owned())
    }

    pub fn parse<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Fault> {
        parse(self.text()?.trim()).map_err(|error| self.fault(error))
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        self.parse(str::parse).map(|Flag(flag)| flag)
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
            let (least, most) = range.into_inner();
            number.ok_or_else(|| format!("`{word}` is not a whole number from {least} to {most}"))
        })
    }

    pub fn duration(&self, allowed: RangeInclusive<Duration>) -> Result<Duration, Fault> {
        self.parse(|word| duration::parse(word, allowed))
    }
}

/// A [`Text`] that must be there, without its line.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Text")]
pub struct Literal(pub String);

impl TryFrom<Text> for Literal {
    type Error = Fault;

    fn try_from(text: Text) -> Result<Self, Fault> {
        text.text().map(|text| Self(text.to_owned()))
    }
}

/// For `deserialize_with`: a value that is parsed, unless it is blank.
pub fn optional<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Text::deserialize(deserializer)?;
    let value = (!text.is_blank()).then(|| text.parse(str::parse));
    value.transpose().map_err(de::Error::custom)
}

/// YAML 1.1 tools, Helm among them, turn any of its spellings into any other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flag(pub bool);

impl FromStr for Flag {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word.to_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Self(true)),
            "false" | "no" | "off" => Ok(Self(false)),
            _ => Err(format!("`{word}` is neither `true` nor `false`")),
        }
    }
}

/// Values in a list. A single value is a list of one.
#[derive(Debug, Default, Deserialize)]
#[serde(try_from = "Spanned<Shape<Vec<Text>, de::IgnoredAny>>")]
pub struct List {
    pub items: Vec<Text>,
    /// Whether it was written without brackets or dashes.
    pub is_bare: bool,
    line: u64,
}

impl TryFrom<Spanned<Shape<Vec<Text>, de::IgnoredAny>>> for List {
    type Error = &'static str;

    fn try_from(shape: Spanned<Shape<Vec<Text>, de::IgnoredAny>>) -> Result<Self, Self::Error> {
        let line = shape.defined.line();
        let one = |text| vec![Text { text, line }];
        let is_bare = !matches!(shape.value, Shape::List(_));
        let items = match shape.value {
            Shape::Null => Vec::new(),
            Shape::Text(text) => one(Some(text)),
            Shape::Converted => one(as_written(shape.defined.span())),
            Shape::List(items) => items,
            Shape::Map(_) => {
                return Err(
                    "expected a value, not a map; put it in quotes if it starts with `{` or holds `: `",
                );
            }
        };
        Ok(Self {
            items,
            is_bare,
            line,
        })
    }
}

fn as_written(span: serde_saphyr::Span) -> Option<String> {
    let start = span.byte_offset()? as usize;
    let end = start + span.byte_len()? as usize;
    SOURCE.with_borrow(|source| source.get(start..end).map(str::to_owned))
}

impl List {
    pub fn fault(&self, message: impl Display) -> Fault {
        Fault::new(self.line, message)
    }

    pub fn words(&self) -> Result<Vec<String>, Fault> {
        self.items.iter().map(Text::word).collect()
    }

    /// Reads each item, and refuses one that is written twice.
    pub fn distinct<T>(
        &self,
        mut read: impl FnMut(&Text) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let mut seen = HashSet::new();
        let mut values = Vec::new();
        for item in &self.items {
            values.push(read(item)?);
            let word = item.text()?.trim();
            if !seen.insert(word) {
                return Err(item.fault(format!("`{word}` is listed twice")));
            }
        }
        Ok(values)
    }
}

/// A map, or `None` for a key with a blank value.
#[derive(Clone, Debug, PartialEq)]
pub struct Block<T>(pub Option<T>);

impl<T> Default for Block<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Block<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Shape::<de::IgnoredAny, T>::deserialize(deserializer)? {
            Shape::Map(map) => Ok(Self(Some(map))),
            Shape::Null => Ok(Self(None)),
            Shape::Text(text) if text.trim().is_empty() => Ok(Self(None)),
            _ => Err(de::Error::custom(format_args!("expected {PAIRS}"))),
        }
    }
}

/// Maps in a list. A single map is a list of one.
#[derive(Debug)]
pub struct Entries<T>(pub Spanned<Vec<Spanned<T>>>);

/// What [`Entries`] can hold.
pub trait Listed {
    /// The key of the outermost list, by which an error names the entry.
    const KEY: &str;
}

impl<'de, T: Deserialize<'de> + Listed> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned {
            value,
            referenced,
            defined,
        } = Spanned::<Shape<Numbered<T>, T>>::deserialize(deserializer)?;
        let entries = match value {
            Shape::List(Numbered(entries)) => entries,
            Shape::Map(entry) => vec![Spanned::new(entry, referenced, defined)],
            Shape::Null => Vec::new(),
            _ => return Err(de::Error::custom(format_args!("expected {PAIRS}"))),
        };
        Ok(Self(Spanned::new(entries, referenced, defined)))
    }
}

/// A list that sets [`FAILED_ENTRY`]. An outer one does so last.
struct Numbered<T>(Vec<Spanned<T>>);

impl<'de, T: Deserialize<'de> + Listed> Deserialize<'de> for Numbered<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de> + Listed> Visitor<'de> for Numbered<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        let note = |index| FAILED_ENTRY.set(Some(format!("{}[{index}]", T::KEY)));
        while let Some(entry) = list.next_element().inspect_err(|_| note(self.0.len()))? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// Whatever stands at a place: a list is read as `L`, and a map as `M`.
enum Shape<L, M> {
    Null,
    Text(String),
    /// The parser took it for a number or a boolean.
    Converted,
    List(L),
    Map(M),
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Shape<L, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor(PhantomData))
    }
}

struct ShapeVisitor<L, M>(PhantomData<(L, M)>);

macro_rules! visit_converted {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self::Value, E> {
            Ok(Shape::Converted)
        }
    )*};
}

impl<'de, L: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for ShapeVisitor<L, M> {
    type Value = Shape<L, M>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    visit_converted!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128),
        visit_f64(f64)
    );

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Shape::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Shape::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(list)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(map)).map(Shape::Map)
    }
}
