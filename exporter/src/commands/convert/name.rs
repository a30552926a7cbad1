//! Splits a group's name, which is a Go template, into text and variables.

#[derive(Debug, PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    /// `{{.Comm}}` and the like, without the dot.
    Field(&'a str),
    /// The capture of `{{.Matches.NAME}}` or `{{index .Matches "NAME"}}`.
    Capture(&'a str),
    /// What stands between the braces of anything else, such as a condition or a function.
    Action(&'a str),
}

pub fn parse(template: &str) -> Result<Vec<Part<'_>>, &'static str> {
    let mut parts = Vec::new();
    let mut rest = template;
    while let Some((mut text, opened)) = rest.split_once("{{") {
        let (mut action, after) = opened
            .split_once("}}")
            .ok_or("the name opens `{{` and never closes it")?;
        rest = after;
        // A dash beside the braces removes the space outside them.
        if let Some(trimmed) = action.strip_prefix("- ") {
            action = trimmed;
            text = text.trim_end();
        }
        if let Some(trimmed) = action.strip_suffix(" -") {
            action = trimmed;
            rest = rest.trim_start();
        }
        parts.extend([Part::Text(text), variable(action.trim())]);
    }
    parts.push(Part::Text(rest));
    Ok(parts)
}

fn variable(action: &str) -> Part<'_> {
    let is_word = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let (capture, field) = match action.split_whitespace().collect::<Vec<_>>()[..] {
        ["index", ".Matches", key] => (Some(key.trim_matches(['"', '`'])), None),
        [path] => (path.strip_prefix(".Matches."), path.strip_prefix('.')),
        _ => (None, None),
    };
    let capture = capture.filter(is_word).map(Part::Capture);
    capture
        .or(field.filter(is_word).map(Part::Field))
        .unwrap_or(Part::Action(action))
}
