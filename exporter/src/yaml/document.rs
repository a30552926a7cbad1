//! YAML text as a tree of bounded size, whose nodes can be traced back to their lines.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

const MAX_DEPTH: usize = 16;
/// These two count an alias as a copy of what it stands for.
const MAX_VALUES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

pub struct Node {
    /// Nodes are numbered in the order of reading.
    number: usize,
    pub value: Value,
}

pub enum Value {
    Null,
    /// Numbers and booleans too, as they were written.
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub key: String,
    key_number: usize,
    pub value: Node,
}

/// What is wrong, and with which node.
pub struct Fault {
    node: usize,
    message: String,
}

impl Node {
    pub fn fault(&self, message: impl fmt::Display) -> Fault {
        Fault {
            node: self.number,
            message: format!("{message:#}"),
        }
    }
}

impl Entry {
    pub fn fault(&self, message: impl fmt::Display) -> Fault {
        Fault {
            node: self.key_number,
            message: format!("{message:#}"),
        }
    }
}

impl Fault {
    /// The parser gives a position only to an error, so this reads the text again and fails at the node.
    pub(super) fn locate(self, text: &str) -> yaml_serde::Error {
        let unplaced = de::Error::custom(&self.message);
        Reader {
            stop_at: Some(self),
            ..Reader::default()
        }
        .documents(text)
        .err()
        .unwrap_or(unplaced)
    }
}

/// The documents in `text` that are not empty, with aliases and `<<` resolved.
pub fn read(text: &str) -> yaml_serde::Result<Vec<Node>> {
    refuse_early(text)?;
    // The parser turns `1.10` into 1.1 and `0x1f` into 31, unless it is asked for text. So it reads twice.
    let mut first = Reader::default();
    first.documents(text)?;
    Reader {
        converted: first.converted,
        ..Reader::default()
    }
    .documents(text)
}

/// The parser takes in a whole document before any limit applies, in time that grows with the square of its nesting.
/// So a text with many brackets is first tried in growing parts. An error that stays put is not due to the cut.
fn refuse_early(text: &str) -> yaml_serde::Result<()> {
    const BRACKETS_A_STEP: usize = 512;
    let offset = |error: &yaml_serde::Error| error.location().map(|at| at.index());
    let mut previous = None;
    for (cut, _) in text
        .match_indices(['[', '{'])
        .step_by(BRACKETS_A_STEP)
        .skip(1)
    {
        match Reader::default().documents(&text[..cut]) {
            Err(error) if previous.is_some() && previous == offset(&error) => return Err(error),
            outcome => previous = outcome.err().as_ref().and_then(offset),
        }
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    depth: usize,
    values: usize,
    text_bytes: usize,
    /// The nodes that the parser takes for numbers or booleans.
    converted: HashSet<usize>,
    stop_at: Option<Fault>,
}

impl Reader {
    fn documents(&mut self, text: &str) -> yaml_serde::Result<Vec<Node>> {
        let documents =
            yaml_serde::Deserializer::from_str(text).map(|document| self.deserialize(document));
        documents
            .filter(|document| {
                !matches!(
                    document,
                    Ok(Node {
                        value: Value::Null,
                        ..
                    })
                )
            })
            .collect()
    }

    fn note_converted<E: de::Error>(&mut self) -> Result<Node, E> {
        let number = self.admit(0)?;
        self.converted.insert(number);
        Ok(Node {
            number,
            value: Value::Text(String::new()),
        })
    }

    /// Numbers the next node, if the limits allow one more.
    fn admit<E: de::Error>(&mut self, text_bytes: usize) -> Result<usize, E> {
        self.values += 1;
        self.text_bytes += text_bytes;
        if self.depth > MAX_DEPTH {
            return Err(E::custom(format!("nested more than {MAX_DEPTH} deep")));
        }
        if self.values > MAX_VALUES || self.text_bytes > MAX_TEXT_BYTES {
            let mebibytes = MAX_TEXT_BYTES >> 20;
            return Err(E::custom(format!(
                "more than {MAX_VALUES} values or {mebibytes} MiB, with aliases expanded"
            )));
        }
        match &self.stop_at {
            Some(fault) if fault.node == self.values => Err(E::custom(&fault.message)),
            _ => Ok(self.values),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.depth += 1;
        let node = if self.converted.contains(&(self.values + 1)) {
            deserializer.deserialize_str(&mut *self)
        } else {
            deserializer.deserialize_any(&mut *self)
        };
        self.depth -= 1;
        // The parser's own guard may trip before ours, and it names no line.
        node.map_err(|error| match error.to_string().as_str() {
            "repetition limit exceeded" => de::Error::custom("far too large with aliases expanded"),
            _ => error,
        })
    }
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a plain value; put it in quotes if it starts with `!`")
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node {
            number: self.admit(0)?,
            value: Value::Null,
        })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        Ok(Node {
            number: self.admit(text.len())?,
            value: Value::Text(text.to_owned()),
        })
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_u128<E: de::Error>(self, _: u128) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_i128<E: de::Error>(self, _: i128) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Node, E> {
        self.note_converted()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let number = self.admit(0)?;
        let items = std::iter::from_fn(|| list.next_element_seed(&mut *self).transpose());
        Ok(Node {
            number,
            value: Value::List(items.collect::<Result<_, _>>()?),
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let number = self.admit(0)?;
        let (mut keys, mut entries, mut bases) = (HashSet::new(), Vec::new(), Vec::new());
        while let Some((key, key_number)) = map.next_key_seed(Key {
            reader: self,
            seen: &mut keys,
        })? {
            match (key.as_str(), map.next_value_seed(&mut *self)?) {
                (
                    "<<",
                    Node {
                        value: Value::List(several),
                        ..
                    },
                ) => bases = several,
                ("<<", one) => bases = vec![one],
                (_, value) => entries.push(Entry {
                    key,
                    key_number,
                    value,
                }),
            }
        }
        for base in bases {
            let Value::Map(merged) = base.value else {
                return Err(de::Error::custom("`<<` takes a map or several"));
            };
            entries.extend(
                merged
                    .into_iter()
                    .filter(|entry| keys.insert(entry.key.clone())),
            );
        }
        Ok(Node {
            number,
            value: Value::Map(entries),
        })
    }
}

struct Key<'a> {
    reader: &'a mut Reader,
    seen: &'a mut HashSet<String>,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = (String, usize);

    fn deserialize<D: de::Deserializer<'de>>(
        self,
        deserializer: D,
    ) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = (String, usize);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key; put a value that starts with `{{` in quotes")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self::Value, E> {
        if !self.seen.insert(key.to_owned()) {
            return Err(E::custom(format!("the key `{key}` appears twice")));
        }
        Ok((key.to_owned(), self.reader.admit(key.len())?))
    }
}
