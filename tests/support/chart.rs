//! The Helm chart, as real Helm renders it.

use std::process::Command;
use std::sync::LazyLock;

use herdbook::yaml::Source;
use serde_json::{Value, json};

use super::{Scratch, tool};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/helm/herdbook");

/// Helm with these values, and with no cluster unless `KUBECONFIG` is set on it.
pub fn helm_command(scratch: &Scratch, arguments: &[&str], values: &Value) -> Command {
    let mut helm = Command::new(tool("helm"));
    helm.env_clear().env("HOME", scratch.path()).env("KUBECONFIG", "/dev/null").args(arguments);
    if !values.is_null() {
        helm.arg("--values").arg(scratch.write("values.json", values.to_string()));
    }
    helm
}

/// The objects of the release `herdbook` in the namespace `herdbook`, or Helm's complaint.
pub fn render(values: &Value) -> Result<Vec<Value>, String> {
    let arguments = ["template", "herdbook", CHART, "--namespace=herdbook"];
    let output = helm_command(&Scratch::default(), &arguments, values).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(Source::new("the chart", output.stdout).documents().unwrap())
}

/// The rules that the chart grants for these purposes. Controllers get no others, so a missing one fails.
pub fn chart_rules(purposes: &[&str]) -> Value {
    static OBJECTS: LazyLock<Vec<Value>> =
        LazyLock::new(|| render(&json!({"crds": {"install": false}, "rbac": {"kubeadmToken": true}})).unwrap());
    let rules = |purpose| {
        let name = format!("herdbook:herdbook:{purpose}");
        let mut named = OBJECTS.iter().filter(|object| object["metadata"]["name"] == name);
        named.find_map(|role| role["rules"].as_array().cloned()).unwrap_or_else(|| panic!("there is no role {name}"))
    };
    purposes.iter().flat_map(rules).collect()
}
