//! Helps to describe a provider section in the CRD.

use herdbook_actors::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CredentialsSecret {
    /// The name of a Secret in the pool's namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// For `#[schemars(schema_with = "free_form")]`: an object whose fields are the provider's own business.
pub fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Converts the size of memory or of a disk to bytes. The error names `field`.
pub fn parse_size(field: &str, quantity: &Quantity) -> Result<u64, String> {
    const UNITS: [(&str, u64); 7] = [
        ("", 1),
        ("M", 1_000_000),
        ("G", 1_000_000_000),
        ("T", 1_000_000_000_000),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
        ("Ti", 1 << 40),
    ];
    let text = match quantity {
        Quantity::Whole(bytes) => bytes.to_string(),
        Quantity::Text(text) => text.clone(),
    };
    UNITS
        .iter()
        .find_map(|(unit, size)| Some((text.strip_suffix(unit)?.parse::<f64>().ok()? * *size as f64) as u64))
        .filter(|bytes| ((4 << 20)..=(64 << 40)).contains(bytes))
        .ok_or_else(|| format!("{field} is {text:?}, but must be a size with its unit, from 4Mi to 64Ti"))
}
