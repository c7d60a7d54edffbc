//! The ranges, lengths and patterns of the CRD, as the API server applies them. The types check the rest.

use regex::Regex;
use serde_json::Value;

use super::Mistake;
use super::tree::{Part, Tree};

/// Gives the first breach in `part`, which is at `path`.
pub fn check(schema: &Value, part: &Part, path: &str) -> Result<(), Mistake> {
    if let Some(cause) = out_of_range(schema, &part.tree).or_else(|| mismatch(schema, part)) {
        return Err((part.line, format!("{path}: {cause}")));
    }
    match &part.tree {
        Tree::Scalar(_) => Ok(()),
        Tree::List(items) => {
            items.iter().zip(0..).try_for_each(|(item, n)| check(&schema["items"], item, &format!("{path}[{n}]")))
        }
        Tree::Map(members) => members.iter().try_for_each(|(key, member)| {
            let schema = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            check(schema, member, &format!("{path}.{key}"))
        }),
    }
}

fn out_of_range(schema: &Value, tree: &Tree) -> Option<String> {
    let (size, [least, most], what) = match tree {
        Tree::Scalar(Value::String(text)) => (text.chars().count() as f64, ["minLength", "maxLength"], "its length"),
        Tree::Scalar(number) => (number.as_f64()?, ["minimum", "maximum"], "it"),
        Tree::List(items) => (items.len() as f64, ["minItems", "maxItems"], "its length"),
        Tree::Map(members) => (members.len() as f64, ["minProperties", "maxProperties"], "its size"),
    };
    let low = schema[least].as_f64().filter(|least| size < *least).map(|least| format!("at least {least}"));
    let high = schema[most].as_f64().filter(|most| size > *most).map(|most| format!("at most {most}"));
    Some(format!("{what} must be {}", low.or(high)?))
}

/// Of the CEL rules, this knows those that are only a pattern for a text or for the keys of a map.
fn mismatch(schema: &Value, part: &Part) -> Option<String> {
    let texts = match &part.tree {
        Tree::Map(members) => members.keys().map(String::as_str).collect(),
        _ => vec![part.text()?],
    };
    let breaks = |pattern| {
        let pattern = Regex::new(pattern).expect("the CRD's patterns are valid");
        texts.iter().any(|text| !pattern.is_match(text))
    };
    if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| breaks(*pattern)) {
        return Some(format!("it must match {pattern}"));
    }
    schema["x-kubernetes-validations"].as_array()?.iter().find_map(|validation| {
        let rule = validation["rule"].as_str()?.trim_start_matches(herdbook_actors::UNCHANGED_OR);
        let between = |start, end| rule.strip_prefix(start)?.strip_suffix(end);
        let pattern = between("self.matches('", "')").or(between("self.all(key, key.matches('", "'))"))?;
        validation["message"].as_str().filter(|_| breaks(pattern)).map(str::to_owned)
    })
}
