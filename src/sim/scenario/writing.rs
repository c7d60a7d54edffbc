//! Writes a scenario as a person would, for the storm's failures.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Jump, Physics, Scenario};

impl Scenario {
    /// The scenario as a file, less `expect` and less what is as by default.
    pub fn to_yaml(&self) -> String {
        let mut lines = vec!["pools:".to_owned()];
        lines.extend(self.pools.iter().map(|(name, spec)| format!("  {name}: {}", flow(&changes(spec)))));
        if self.world != Physics::default() {
            lines.push(format!("world: {}", flow(&changes(&self.world))));
        }
        if !self.steps.is_empty() {
            lines.push("steps:".to_owned());
            lines.extend(self.steps.iter().map(|step| format!("  - {{at: {}, {step}}}", step.at)));
        }
        lines.push(format!("until: {}\nseed: {}\ninvariants: {}\n", self.until, self.seed, self.invariants));
        lines.join("\n")
    }
}

/// The merge patch that turns the default into the value.
pub(crate) fn changes<T: Default + Serialize>(value: &T) -> Value {
    fn strip(value: &mut Value, default: &Value) {
        if let (Value::Object(fields), Value::Object(defaults)) = (value, default) {
            fields.retain(|key, field| defaults.get(key) != Some(field));
            fields.iter_mut().for_each(|(key, field)| strip(field, &default[key]));
        }
    }
    let mut value = json!(value);
    strip(&mut value, &json!(T::default()));
    value
}

/// One line of YAML, with quotes only where a word could be read as something else.
pub(super) fn flow(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| format!("{}: {}", flow(&json!(key)), flow(value));
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        Value::String(text) if is_plain_word(text) => text.clone(),
        other => other.to_string(),
    }
}

fn is_plain_word(text: &str) -> bool {
    let word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && !["true", "false", "null", "nan", "inf", "infinity"].contains(&text.to_ascii_lowercase().as_str());
    word || text.ends_with(['h', 'm', 's']) && text.parse::<Jump>().is_ok()
}
