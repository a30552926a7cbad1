//! A target's name, with `{{variables}}` that each process fills in.

use std::fmt;
use std::str::FromStr;

use super::RuleError;

/// Longer names are cut: a capture can be as long as a command line.
const MAX_NAME_BYTES: usize = 200;

/// A target's name, such as `redis` or `java/{{app}}`.
///
/// ```
/// let name: cpucache_sampler::Template = "java/{{ app }}".parse()?;
/// assert_eq!(name.to_string(), "java/{{app}}");
/// # Ok::<(), cpucache_sampler::RuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Text(String),
    Variable(String),
}

impl Template {
    /// A name that is the same for every process, whatever braces it holds.
    pub fn fixed(name: impl Into<String>) -> Self {
        Self(vec![Part::Text(name.into())])
    }

    pub(super) fn variable(name: &str) -> Self {
        Self(vec![Part::Variable(name.to_owned())])
    }

    /// Whether the name has no variables.
    pub fn is_fixed(&self) -> bool {
        self.variables().next().is_none()
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Text(_) => None,
            Part::Variable(name) => Some(name.as_str()),
        })
    }

    /// `fill` appends the value of a variable.
    pub(super) fn expand(&self, mut fill: impl FnMut(&str, &mut String)) -> String {
        let mut name = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => name.push_str(text),
                Part::Variable(variable) => fill(variable, &mut name),
            }
        }
        match name.as_str() {
            // Prometheus reads an empty label as no label.
            "" => "unknown".to_owned(),
            _ if self.is_fixed() => name,
            _ => shorten(&name).to_owned(),
        }
    }
}

pub(super) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_NAME_BYTES)]
}

impl FromStr for Template {
    type Err = RuleError;

    fn from_str(source: &str) -> Result<Self, RuleError> {
        if source.trim().is_empty() {
            return Err(RuleError::EmptyName);
        }
        let mut parts = Vec::new();
        let mut rest = source;
        while let Some((text, opened)) = rest.split_once("{{") {
            let (variable, after) = opened
                .split_once("}}")
                .ok_or_else(|| RuleError::Unclosed(source.to_owned()))?;
            parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
            parts.push(Part::Variable(variable.trim().to_owned()));
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.to_owned())));
        Ok(Self(parts))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(text),
            Part::Variable(name) => write!(f, "{{{{{name}}}}}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(template: &str, value: &str) -> String {
        template
            .parse::<Template>()
            .unwrap()
            .expand(|_, name| name.push_str(value))
    }

    #[test]
    fn a_value_is_never_expanded_again() {
        assert_eq!(expand("a/{{x}}/{{ y }}", "{{x}}"), "a/{{x}}/{{x}}");
    }

    #[test]
    fn an_empty_or_huge_value_still_gives_a_usable_name() {
        assert_eq!(expand("{{x}}", ""), "unknown");
        assert_eq!(
            expand("a{{x}}", &"é".repeat(5000)).len(),
            MAX_NAME_BYTES - 1
        );
    }

    #[test]
    fn whatever_parses_prints_back_to_the_same_template() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let pieces = ["{{", "}}", "a", "é", "/"];
            let source: String = (0..random.usize(1..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            match source.parse::<Template>() {
                Ok(template) => assert_eq!(template.to_string(), source),
                Err(error) => assert_eq!(error, RuleError::Unclosed(source)),
            }
        }
    }
}
