//! Finds the HerdPools in a file of Kubernetes objects, and reads them as kubectl and the API server do.

mod limits;
mod tree;

use std::collections::BTreeMap;

use herdbook_actors::PoolSpec;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_path_to_error::Segment;
use serde_saphyr::Spanned;

use self::tree::{Part, Tree};
use crate::cli::BadInput;
use crate::cluster::{crds, keys};
use crate::controller::dns_label;
use crate::yaml::Source;

#[derive(Debug)]
pub struct PoolManifest {
    pub line: u64,
    pub name: String,
    pub namespace: Option<String>,
    /// Paused also if the annotation says so.
    pub spec: PoolSpec,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct HerdPool {
    api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    metadata: Metadata,
    spec: PoolSpec,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
    namespace: Option<String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

/// A line, and what is wrong there.
type Mistake = (u64, String);

/// Objects of other kinds are passed over, and lists are opened.
pub fn pools(source: &Source) -> Result<Vec<PoolManifest>, BadInput> {
    let (schema, mut pools) = (crds::pool_spec(), Vec::new());
    for document in source.kubernetes_documents::<Spanned<Tree>>()? {
        collect(&document.into(), &schema, &mut pools).map_err(|(line, cause)| source.error(line, cause))?;
    }
    Ok(pools)
}

fn collect(object: &Part, schema: &Value, pools: &mut Vec<PoolManifest>) -> Result<(), Mistake> {
    match (&object.tree, object.get("kind").and_then(Part::text), object.get("items").map(|items| &items.tree)) {
        (Tree::Scalar(_) | Tree::List(_), ..) => Err((object.line, "expected a Kubernetes object".to_owned())),
        (_, Some("HerdPool"), _) => pool(object, schema).map(|pool| pools.push(pool)),
        (_, _, Some(Tree::List(items))) => items.iter().try_for_each(|item| collect(item, schema, pools)),
        _ => Ok(()),
    }
}

fn pool(object: &Part, schema: &Value) -> Result<PoolManifest, Mistake> {
    let HerdPool { api_version, metadata, mut spec, .. } = typed(object)?;
    let Metadata { name, namespace, annotations } = metadata;
    let (line, namespace) = (object.line, namespace.filter(|namespace| !namespace.is_empty()));
    let (served, longest) = (format!("{}/{}", keys::GROUP, keys::VERSION), crds::MAX_POOL_NAME);
    if api_version != served {
        return Err((line, format!("apiVersion must be {served}")));
    }
    if dns_label(&name).is_err() || name.len() > longest {
        return Err((
            line,
            format!("metadata.name must be up to {longest} lower-case letters, digits and inner dashes"),
        ));
    }
    namespace.as_deref().map(dns_label).transpose().map_err(|rule| (line, format!("metadata.namespace {rule}")))?;
    object.get("spec").into_iter().try_for_each(|spec| limits::check(schema, spec, "spec"))?;
    spec.validate().map_err(|cause| (line, cause))?;
    spec.paused |= annotations.get(keys::PAUSED).is_some_and(|value| value != "false");
    Ok(PoolManifest { line, name, namespace, spec })
}

fn typed(object: &Part) -> Result<HerdPool, Mistake> {
    serde_path_to_error::deserialize(object.json()).map_err(|error| {
        let place = error.path().iter().fold(object, |part, step| {
            let inner = match step {
                Segment::Seq { index } => part.get(&index.to_string()),
                step => part.get(&step.to_string()),
            };
            inner.unwrap_or(part)
        });
        (place.line, error.to_string().replace("expected u32", "expected a whole number"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HEAD: &str = "apiVersion: herdbook.io/v1alpha1\nkind: HerdPool\n";

    fn read(text: &str) -> Result<Vec<PoolManifest>, String> {
        pools(&Source::new("f.yaml", text)).map_err(|error| error.0)
    }

    /// `rest` starts on line 6.
    fn with(rest: &str) -> Result<PoolSpec, String> {
        Ok(read(&format!("{HEAD}metadata: {{name: a}}\nspec:\n  replicas: 1\n{rest}\n"))?.remove(0).spec)
    }

    #[test]
    fn finds_pools_among_other_objects_and_in_lists() {
        let text = format!(
            "kind: Deployment\nspec: {{template: {{}}}}\n---\nspec: {{replicas: 1}}\n{HEAD}metadata: {{name: a}}\n---\n\
             items:\n- {{{}metadata: {{name: b, uid: x}}, spec: {{}}, status: {{replicas: 9}}}}\nkind: List\n---\n",
            HEAD.replace('\n', ", ")
        );
        let found: Vec<_> = read(&text).unwrap().into_iter().map(|pool| (pool.name, pool.spec.replicas)).collect();
        assert_eq!(found, [("a".to_owned(), Some(1)), ("b".to_owned(), None)]);
    }

    #[test]
    fn every_example_is_read() {
        for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/pools")).unwrap() {
            assert!(!pools(&Source::open(&file.unwrap().path()).unwrap()).unwrap().is_empty());
        }
    }

    #[test]
    fn values_are_those_that_kubectl_sends() {
        let written = "{a: no, b: 'no', c: null, d: 0644, e: 2.0, f: [~, On, 0.5], 80: x, <<: {g: y}}";
        let sent = json!({"a": false, "b": "no", "d": 420, "e": 2, "f": [null, true, 0.5], "80": "x", "g": true});
        let spec = with(&format!("  paused: yes\n  health:\n  provider: {written}")).unwrap();
        assert_eq!(spec, PoolSpec { replicas: Some(1), paused: true, provider: sent, ..PoolSpec::default() });
    }

    #[test]
    fn a_mistake_gets_its_line_and_field() {
        for (rest, expected) in [
            ("  helth:\n    remedy: None", "6: spec.helth: unknown field `helth`"),
            ("zones: [a]", "6: zones: unknown field `zones`"),
            ("  drain: {timeout: soon}", "6: spec.drain.timeout: \"soon\" is not a duration"),
            ("  drain: {timeout: 5us}", "6: spec.drain.timeout: must be a duration like"),
            ("  rollout: {revision: 2}", "6: spec.rollout.revision: invalid type: integer `2`, expected a string"),
            ("  zones:\n  - a\n  - no", "8: spec.zones[1]: invalid type: boolean"),
            (
                "  replacement: {maxSurge: 25%}",
                "6: spec.replacement.maxSurge: invalid type: string \"25%\", expected a whole",
            ),
            ("  replacement: {maxSurge: 2000000}", "6: spec.replacement.maxSurge: it must be at most 1000000"),
            ("  adopt: {nodeSelector: {}}", "6: spec.adopt.nodeSelector: its size must be at least 1"),
            (
                "  node: {taints: [{key: '', effect: NoExecute}]}",
                "6: spec.node.taints[0].key: its length must be at least 1",
            ),
            ("  node: {labels: {team: a b}}", "6: spec.node.labels.team: it must match"),
            ("  node: {labels: {a b: c}}", "6: spec.node.labels: each key must be a label's name"),
            ("  autoscaling: {min: 2, max: 1}", "1: autoscaling.min (2) is above autoscaling.max (1)"),
        ] {
            let error = with(rest).unwrap_err();
            assert!(error.starts_with(&format!("f.yaml:{expected}")), "{error}");
        }
    }

    #[test]
    fn an_object_that_the_api_server_would_not_take_is_refused() {
        let long = format!("name: {}", "a".repeat(58));
        for metadata in ["name: a b", "name: ''", "name: a.b", &long, "name: a, namespace: A", "uid: x"] {
            let error = read(&format!("{HEAD}metadata: {{{metadata}}}\nspec: {{}}")).unwrap_err();
            assert!(error.contains(": metadata"), "{error}");
        }
        let other = format!("{}metadata: {{name: a}}\nspec: {{}}", HEAD.replace("alpha1", ""));
        assert_eq!(read(&other).unwrap_err(), "f.yaml:1: apiVersion must be herdbook.io/v1alpha1");
    }
}
