//! `herdbook pause`, `resume` and `remove`. They only write annotations, so they work while no controller runs.

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use herdbook_actors::{PoolKey, canonical_provider_id, printable};
use kube::Client;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::BadInput;
use crate::cluster::api::{self, Collection};
use crate::cluster::keys;
use crate::cluster::objects::{CardObject, PoolObject};
use crate::cluster::watch::{Selection, list};
use crate::controller::dns_label;

#[derive(clap::Args)]
pub struct Pools {
    /// The pool, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    pool: Option<String>,
    /// Every pool, in all namespaces unless one is given
    #[arg(long)]
    all: bool,
    /// Look only in this namespace
    #[arg(long, short)]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    pools: Pools,
    #[command(flatten)]
    reason: Reason,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The machine, its Node or its provider ID
    name: String,
    /// Look only in this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    reason: Reason,
}

#[derive(clap::Args)]
struct Reason {
    /// Why; `herdbook why` shows it
    #[arg(long, default_value = "true", hide_default_value = true, value_parser = reason)]
    reason: String,
}

fn reason(text: &str) -> Result<String, &'static str> {
    if text.eq_ignore_ascii_case("false") { Err("that value turns the annotation off") } else { Ok(text.to_owned()) }
}

pub fn pause(args: &PauseArgs) -> anyhow::Result<ExitCode> {
    block_on(set_pause(&args.pools, Some(&args.reason.reason)))
}

pub fn resume(pools: &Pools) -> anyhow::Result<ExitCode> {
    block_on(set_pause(pools, None))
}

pub fn remove(args: &RemoveArgs) -> anyhow::Result<ExitCode> {
    block_on(mark(args))
}

fn block_on(work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    super::runtime()?.block_on(work)
}

async fn set_pause(wanted: &Pools, reason: Option<&str>) -> anyhow::Result<ExitCode> {
    let (client, _) = api::find_cluster().await?;
    let (namespace, name) = match wanted.pool.as_deref().and_then(PoolKey::parse) {
        Some(key) => (Some(key.namespace.to_string()), Some(key.name.to_string())),
        None => (wanted.namespace.clone(), wanted.pool.clone()),
    };
    // "Every pool" must not quietly become those of one namespace.
    let place = Place { client: &client, namespace: namespace.as_deref(), or_own: name.is_some() };
    let mut pools: Vec<PoolObject> = place.find(keys::pools_path, name.as_deref()).await?;
    if let Some(name) = name {
        pools.retain(|pool| *pool.key.name == name);
        only_one("pool", &name, pools.iter().map(|pool| &*pool.key.namespace))?;
    }
    let (mut out, mut status) = (std::io::stdout(), ExitCode::SUCCESS);
    let mut lines = Vec::from_iter(pools.is_empty().then(|| "there are no pools".to_owned()));
    for PoolObject { key, seen, .. } in pools {
        let written = annotate(&client, keys::pools_path(Some(&key.namespace)), &key.name, keys::PAUSED, reason).await;
        match (written, reason) {
            (Ok(()), Some(_)) => lines.push(format!("{key} paused")),
            (Ok(()), None) if seen.is_ok_and(|seen| seen.spec.paused) => {
                eprintln!("herdbook: {key} stays paused by spec.paused; remove that from its manifest");
                status = ExitCode::FAILURE;
            }
            (Ok(()), None) => lines.push(format!("{key} resumed")),
            (Err(error), _) => {
                eprintln!("herdbook: {}", printable(&error.to_string()));
                status = ExitCode::FAILURE;
            }
        }
    }
    // Only now, so that a closed pipe leaves no pool out.
    writeln!(out, "{}", lines.join("\n"))?;
    Ok(status)
}

async fn mark(args: &RemoveArgs) -> anyhow::Result<ExitCode> {
    let (client, _) = api::find_cluster().await?;
    let place = Place { client: &client, namespace: args.namespace.as_deref(), or_own: true };
    let mut cards: Vec<CardObject> = place.find(keys::machines_path, Some(&args.name)).await?;
    if cards.is_empty() {
        cards = place.find(keys::machines_path, None).await?;
    }
    let provider_id = Some(canonical_provider_id(&args.name));
    cards.retain(|CardObject { name, status, .. }| {
        **name == args.name
            || status.node.as_deref() == Some(&args.name)
            || status.provider_id.as_deref().map(canonical_provider_id) == provider_id
    });
    only_one("machine", &args.name, cards.iter().map(|card| &*card.namespace))?;
    let CardObject { namespace, name, status, flags, .. } = &cards[0];
    if status.kept || flags.keep.is_some() {
        return Err(anyhow!("{name} is kept; first remove {} from its HerdMachine or Node", keys::KEEP));
    }
    annotate(&client, keys::machines_path(Some(namespace)), name, keys::REMOVE, Some(&args.reason.reason)).await?;
    writeln!(std::io::stdout(), "{namespace}/{name} marked for removal; it is replaced unless you lower replicas")?;
    Ok(ExitCode::SUCCESS)
}

/// One namespace or all. With `or_own`, a user who may not list all gets the kubeconfig's namespace.
struct Place<'a> {
    client: &'a Client,
    namespace: Option<&'a str>,
    or_own: bool,
}

impl Place<'_> {
    /// The objects there. A name may narrow the list, and the caller checks it again.
    async fn find<T: DeserializeOwned>(
        &self,
        path: fn(Option<&str>) -> String,
        name: Option<&str>,
    ) -> anyhow::Result<Vec<T>> {
        let Place { client, namespace, or_own } = *self;
        if let Some(Err(fault)) = namespace.map(dns_label) {
            return Err(BadInput(format!("a namespace {fault}")).into());
        }
        let fields = name.filter(|name| dns_label(name).is_ok()).map(|name| format!("metadata.name={name}"));
        let within = |namespace| Selection { fields: fields.clone(), ..Selection::all(path(namespace)) };
        let listed = match list(client, &within(namespace)).await {
            Err(error) if or_own && namespace.is_none() && api::code(&error) == Some(403) => {
                list(client, &within(Some(client.default_namespace()))).await
            }
            listed => listed,
        };
        listed.map(|(objects, _)| objects).map_err(|error| match api::code(&error) {
            Some(404) => anyhow!("herdbook's CRDs are not installed in this cluster; check KUBECONFIG"),
            _ => anyhow!("cannot read the cluster: {}", api::cause(&error)),
        })
    }
}

fn only_one<'a>(kind: &str, name: &str, namespaces: impl Iterator<Item = &'a str>) -> Result<(), BadInput> {
    match namespaces.collect::<Vec<_>>()[..] {
        [_] => Ok(()),
        [] => Err(BadInput(format!("there is no {kind} {name:?}; `kubectl get herd{kind}s -A` lists them"))),
        ref several => {
            Err(BadInput(format!("{name:?} names a {kind} in each of {}; add --namespace", several.join(", "))))
        }
    }
}

async fn annotate(client: &Client, path: String, name: &str, key: &str, value: Option<&str>) -> anyhow::Result<()> {
    let (objects, patch) = (Collection::new(client, path), json!({"metadata": {"annotations": {key: value}}}));
    let written = objects.written_by("herdbook-cli").patch::<IgnoredAny>(name, &patch).await;
    written.map(drop).map_err(|error| anyhow!("cannot annotate {name}: {}", api::cause(&error)))
}
