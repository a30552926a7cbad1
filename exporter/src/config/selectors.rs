//! The values of a target's selectors. A malformed one is refused.

use std::collections::BTreeMap;

use cpucache_sampler::{PodSelector, RuleError, check_selector};
use regex::Regex;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::pattern::Compiler;
use crate::yaml::{Block, Fault, Key, List, Literal, Text};

/// The kernel's `PID_MAX_LIMIT`.
const MAX_PID: usize = 1 << 22;
const EMPTY: &str = "this selector is empty; give it a value, or remove it";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pods {
    namespaces: Key<List>,
    labels: Key<Spanned<Block<BTreeMap<String, Literal>>>>,
}

pub fn pids(list: &List) -> Result<Vec<u32>, Fault> {
    values(list, |pid| Ok(pid.whole_number(1..=MAX_PID)? as u32))
}

pub fn patterns(list: &List, compiler: &mut Compiler) -> Result<Vec<Regex>, Fault> {
    values(list, |pattern| {
        compiler
            .compile(not_blank(pattern)?)
            .map_err(|error| pattern.fault(error))
    })
}

pub fn pods(block: &Spanned<Block<Pods>>) -> Result<PodSelector, Fault> {
    let Some(keys) = &block.value.0 else {
        return Err(Fault::at(
            block,
            "give `namespaces` or `labels`, or write `{}` for every pod",
        ));
    };
    let mut pods = PodSelector::default();
    keys.namespaces
        .read(&mut pods.namespaces, names("namespaces"))?;
    keys.labels.read(&mut pods.labels, |block| {
        let pairs = block.value.0.clone().unwrap_or_default();
        if pairs.is_empty() {
            return Err(Fault::at(block, EMPTY));
        }
        Ok(pairs
            .into_iter()
            .map(|(key, value)| (key, value.0))
            .collect())
    })?;
    Ok(pods)
}

/// To a rule, an empty list is no condition at all, which is the opposite of what it says.
fn values<T>(list: &List, read: impl FnMut(&Text) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    if list.items.is_empty() {
        return Err(list.fault(EMPTY));
    }
    list.distinct(read)
}

/// The reader for a selector that takes names.
pub fn names(key: &'static str) -> impl Fn(&List) -> Result<Vec<String>, Fault> {
    move |list| {
        if list.is_bare
            && let [only] = &list.items[..]
            && let text = only.text()?
            && text.contains(',')
        {
            return Err(list.fault(format!(
                "write [{text}] for several values, or ['{text}'] for one with a comma"
            )));
        }
        values(list, |value| {
            let name = not_blank(value)?;
            match check_selector(key, name) {
                Err(error @ RuleError::Malformed { .. }) => Err(value.fault(error)),
                // Any other mistake fails `check`, and does not keep `serve` from running the rest of the file.
                _ => Ok(name.to_owned()),
            }
        })
    }
}

fn not_blank(value: &Text) -> Result<&str, Fault> {
    if value.is_blank() {
        return Err(value.fault(EMPTY));
    }
    value.text()
}
