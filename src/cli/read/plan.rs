//! `plan`: what applying a HerdPool would do now. It changes nothing.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use herdbook_actors::explain::{Plan, PlanAnswer};
use herdbook_actors::plan::When;
use herdbook_actors::{Candidate, Name, PoolKey, PoolSpec};
use serde_json::json;

use super::{Format, Output, Screen, Source, print_json};
use crate::cluster::objects::NodeObject;
use crate::cluster::watch::{self, Selection};
use crate::cluster::{api, keys};
use crate::manifest::{self, PoolManifest};
use crate::{providers, yaml};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").args(["file", "replicas"]).required(true).multiple(true)))]
pub struct Args {
    /// The pool, if there are several: POOL or NAMESPACE/POOL
    #[arg(conflicts_with = "pool")]
    name: Option<String>,
    /// The same as NAME
    #[arg(long)]
    pool: Option<String>,
    /// A file with HerdPools, or - for standard input. Objects of other kinds in it are passed over
    #[arg(short, long, alias = "filename")]
    file: Option<PathBuf>,
    /// The count, in place of the file's or the pool's
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { name, pool, file, replicas, output, source }: Args) -> anyhow::Result<ExitCode> {
    let pool = name.or(pool);
    let queries = match &file {
        Some(file) => from_file(&yaml::Source::open(file)?, pool.as_deref(), source.namespace.as_deref())?,
        None => vec![Plan { pool, ..Plan::default() }],
    };
    let connection = source.connect()?;
    let answers = queries.into_iter().map(|query| {
        let candidates =
            query.spec.as_ref().filter(|_| source.journal.is_none()).map(candidates).transpose()?.flatten();
        // Without a cluster, the answer says what it cannot predict.
        let node_conditions =
            source.journal.is_none().then(|| read_node_conditions(&query)).flatten().unwrap_or_default();
        connection.ask(&Plan { replicas, candidates, node_conditions, ..query })
    });
    let answers: Vec<PlanAnswer> = answers.collect::<Result<_, _>>()?;
    if output.format == Format::Json {
        print_json(&json!({"pools": answers}))?;
    } else if let Some(first) = answers.first() {
        let mut screen = Screen::new(&connection.zone, first.journal.now);
        for (number, answer) in answers.iter().enumerate() {
            screen.gap(number > 0)?;
            show(&mut screen, answer)?;
        }
        screen.close(&first.journal)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn from_file(file: &yaml::Source, only: Option<&str>, namespace: Option<&str>) -> anyhow::Result<Vec<Plan>> {
    let mut queries = Vec::new();
    for PoolManifest { line, name, namespace: own, spec } in manifest::pools(file)? {
        let namespace = own.as_deref().or(namespace);
        let key = PoolKey::new(namespace.unwrap_or("default"), &name);
        if only.is_some_and(|only| only != name && only != key.to_string()) {
            continue;
        }
        let pool = Some(if namespace.is_some() { key.to_string() } else { name });
        let blueprint = (!spec.provider.is_null()).then(|| providers::blueprint(&key, &spec.provider));
        let blueprint = blueprint.transpose().map_err(|cause| file.error(line, cause))?;
        queries.push(Plan { pool, spec: Some(spec), blueprint, ..Plan::default() });
    }
    if queries.is_empty() {
        return Err(file.error(0, format!("holds no HerdPool {}", only.unwrap_or_default()).trim_end()).into());
    }
    Ok(queries)
}

/// The Nodes that `spec.adopt` matches, if they are in the cluster that kubectl would use.
fn candidates(spec: &PoolSpec) -> anyhow::Result<Option<Vec<Candidate>>> {
    let Some(adopt) = spec.adopt.as_ref().filter(|_| spec.cluster.is_none()) else { return Ok(None) };
    let nodes = list_nodes(None).context("cannot list the Nodes that spec.adopt would take")?;
    Ok(Some(nodes.iter().filter_map(|node| node.candidate(&adopt.node_selector)).collect()))
}

/// Returns [`Plan::node_conditions`], if the pool's Nodes can be listed in the cluster that kubectl would use.
fn read_node_conditions(query: &Plan) -> Option<BTreeMap<Name, Option<String>>> {
    let spec = query.spec.as_ref().filter(|spec| spec.cluster.is_none() && !spec.health.conditions.is_empty())?;
    let pool_name = query.pool.as_deref()?.rsplit('/').next()?;
    let nodes = list_nodes(Some(format!("{}={pool_name}", keys::POOL))).ok()?;
    Some(
        nodes
            .iter()
            .map(|node| (node.seen.uid.clone(), node.seen.list_faults(&spec.health.conditions).next()))
            .collect(),
    )
}

fn list_nodes(labels: Option<String>) -> anyhow::Result<Vec<NodeObject>> {
    crate::cli::runtime()?.block_on(async {
        let (client, _) = api::find_cluster().await?;
        let listed = watch::list(&client, &Selection { labels, ..Selection::all(keys::NODES_PATH) }).await;
        listed.map(|(nodes, _)| nodes).map_err(|error| anyhow!(api::cause(&error)))
    })
}

fn show(screen: &mut Screen, answer: &PlanAnswer) -> io::Result<()> {
    let tally = |(action, verb)| {
        let count = answer.steps.iter().filter(|step| step.action == action).count();
        (count > 0).then(|| format!("{count} {verb}"))
    };
    let tallies =
        [("create", "to create"), ("restart", "to restart"), ("remove", "to remove"), ("keep", "to keep after all")]
            .map(tally);
    let summary = tallies.into_iter().flatten().reduce(|all, next| format!("{all}, {next}"));
    let summary = summary.unwrap_or("no machine would come or go".to_owned());
    let (new, paused) = (if answer.new { " (new)" } else { "" }, if answer.paused { " (once resumed)" } else { "" });
    screen.line(format_args!("{}/{}{new}{paused}: {summary}", answer.namespace, answer.pool))?;
    for wave in answer.steps.chunk_by(|one, next| one.wave == next.wave) {
        screen.line(match wave[0].when {
            When::AtOnce => "  at once",
            When::AfterGrace => "  after the short wait for a mark or a lower count",
            When::AfterTimeout => "  once the timeout of the new health.conditions expires",
            When::OnceGone => "  once the machines that leave are gone",
            When::OnceReady => "  once the new machines are ready",
        })?;
        wave.iter().try_for_each(|step| screen.line(format_args!("    {:<13} {}", step.reason, step.text)))?;
    }
    answer
        .waiting
        .iter()
        .try_for_each(|wait| screen.line(format_args!("  then waits ({}): {}", wait.reason, wait.text)))?;
    answer.notes.iter().try_for_each(|note| screen.line(format_args!("  {note}")))?;
    if answer.steps.iter().any(|step| step.action == "create") {
        screen.line("  This assumes that every call succeeds and every new machine joins. New names may differ.")?;
    }
    Ok(())
}
