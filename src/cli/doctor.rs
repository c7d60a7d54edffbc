//! `herdbook doctor`: checks what `run` needs, with the rights that it is run with, and changes nothing.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{anyhow, bail};
use herdbook_actors::{Inbox, Mail, News, PoolKey, PoolSpec, Provider, printable};
use kube::Client;

use crate::cluster::objects::PoolObject;
use crate::cluster::watch::{self, Selection};
use crate::cluster::{api, keys, kubeconfig, preflight};
use crate::controller::Reach;
use crate::providers::{Check, Providers};

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    reach: Reach,
}

pub fn run(Args { reach }: Args) -> anyhow::Result<ExitCode> {
    let mut doctor = Doctor { reach, faults: 0 };
    super::runtime()?.block_on(doctor.examine())?;
    Ok(if doctor.faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Doctor {
    reach: Reach,
    faults: usize,
}

impl Doctor {
    /// Prints a check's outcome, and gives its value if it passed.
    fn tell<T>(&mut self, check: &str, outcome: anyhow::Result<T>) -> io::Result<Option<T>> {
        let line = match &outcome {
            Ok(_) => format!("ok    {check}"),
            Err(error) => format!("FAIL  {check}: {error:#}"),
        };
        self.faults += usize::from(outcome.is_err());
        writeln!(io::stdout(), "{}", printable(&line)).map(|()| outcome.ok())
    }

    async fn examine(&mut self) -> io::Result<()> {
        let Some((home, address)) = self.tell("a kubeconfig or service account", api::find_cluster().await)? else {
            return Ok(());
        };
        let served = preflight::check_cluster(&home, &address).await;
        let Some(()) = self.tell(&format!("the cluster at {address}, and herdbook's CRDs"), served)? else {
            return Ok(());
        };
        let rights = preflight::check_rights(&home, &self.reach.namespaces, &self.reach.lease).await;
        self.tell("the rights of the controller", rights)?;
        let installation = self.reach.installation(&home).await;
        let Some(installation) = self.tell("the name of the installation", installation)? else { return Ok(()) };
        let pools = pools(&home, &self.reach.namespaces).await;
        // One for all, so that pools share their lists of VMs as they do in the controller.
        let (inbox, mut mail) = Inbox::new();
        let providers = self.reach.providers(&home, &installation, inbox);
        for pool in self.tell("listing the HerdPools", pools)?.unwrap_or_default() {
            self.examine_pool(&home, (&providers, &mut mail), pool).await?;
        }
        Ok(())
    }

    async fn examine_pool(
        &mut self,
        home: &Client,
        (providers, mail): (&Providers, &mut Mail),
        pool: PoolObject,
    ) -> io::Result<()> {
        let PoolObject { key, seen, status, generation, .. } = pool;
        let Some(seen) = self.tell(&format!("{key}: its spec"), seen.map_err(anyhow::Error::msg))? else {
            return Ok(());
        };
        let provider = self.reach_provider(home, (providers, mail), &key, seen.spec.clone()).await;
        if self.tell(&format!("{key}: its provider"), provider)?.is_some() {
            self.check_prerequisites(providers, &key).await?;
        }
        if seen.spec.cluster.is_none() {
            self.tell(&format!("{key}: the cluster of its Nodes"), preflight::check_own_node_permissions(home).await)?;
        }
        if preflight::needs_token_permission(&seen.spec) {
            self.tell(&format!("{key}: its bootstrap tokens"), preflight::check_token_permission(home).await)?;
        }
        if let Some(secret) = seen.spec.bootstrap.and_then(|bootstrap| bootstrap.user_data_secret) {
            let secret = herdbook_actors::SecretRef { key: secret.key.or(Some("userdata".to_owned())), ..secret };
            let read = kubeconfig::read(home, &key.namespace, &secret).await;
            self.tell(&format!("{key}: its user data"), read.map_err(anyhow::Error::msg))?;
        }
        if let Some(cluster) = seen.spec.cluster {
            let rights = async {
                let remote = kubeconfig::from_secret(home, &key.namespace, &cluster.kubeconfig_secret).await;
                preflight::check_node_rights(&remote.map_err(anyhow::Error::msg)?.client).await
            };
            self.tell(&format!("{key}: the cluster of its Nodes"), rights.await)?;
        }
        let stalled =
            status.conditions.iter().find(|condition| condition.kind == "Stalled" && condition.status == "True");
        let progress = match stalled {
            _ if status.observed_generation < generation => {
                Err(anyhow!("no controller has seen its spec yet; is one running?"))
            }
            Some(stalled) => Err(anyhow!("it is stalled ({}): {}", stalled.reason, stalled.message)),
            None => Ok(()),
        };
        self.tell(&format!("{key}: its status"), progress).map(drop)
    }

    /// Prints the driver's own checks, such as whether the pool's image exists.
    async fn check_prerequisites(&mut self, providers: &Providers, key: &PoolKey) -> io::Result<()> {
        match call_with_timeout(async { Ok(providers.check_prerequisites(key).await?) }).await {
            Ok(checks) => checks.into_iter().try_for_each(|Check { subject, result }| {
                self.tell(&format!("{key}: {subject}"), result.map_err(anyhow::Error::msg)).map(drop)
            }),
            Err(error) => self.tell::<()>(&format!("{key}: its provider's prerequisites"), Err(error)).map(drop),
        }
    }

    /// Lists the pool's VMs, as the controller does first.
    async fn reach_provider(
        &self,
        home: &Client,
        (providers, mail): (&Providers, &mut Mail),
        key: &PoolKey,
        mut spec: PoolSpec,
    ) -> anyhow::Result<()> {
        // Where tokens are allowed, the providers would begin by deleting spent ones.
        if let Some(bootstrap) = &mut spec.bootstrap {
            bootstrap.kubeadm_token &= spec.cluster.is_none() && !self.reach.trusted(home).contains(&*key.namespace);
        }
        let blueprint = providers.set_pool(key, &spec).map_err(anyhow::Error::msg)?;
        providers.watch(key, vec![blueprint.site]);
        let listed = async {
            while let Some(news) = mail.next().await {
                match news.first() {
                    Some(News::Vms { pool, .. }) if pool == key => return Ok(()),
                    Some(News::VmsLost { pool, cause }) if pool == key => bail!("{cause}"),
                    _ => {}
                }
            }
            std::future::pending().await
        };
        let result = call_with_timeout(listed).await;
        // A watch that keeps running may write, as libvirt's does to record a migration.
        providers.stop_watch(key);
        result
    }
}

async fn call_with_timeout<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let to_error = |_| anyhow!("no answer within {} s", PROVIDER_TIMEOUT.as_secs());
    tokio::time::timeout(PROVIDER_TIMEOUT, call).await.map_err(to_error)?
}

async fn pools(home: &Client, namespaces: &[String]) -> anyhow::Result<Vec<PoolObject>> {
    let scopes = namespaces.iter().map(|namespace| Some(&**namespace)).chain(namespaces.is_empty().then_some(None));
    let mut pools = Vec::new();
    for scope in scopes {
        let listed = watch::list(home, &Selection::all(keys::pools_path(scope))).await;
        pools.extend(listed.map_err(|error| anyhow!(api::cause(&error)))?.0);
    }
    Ok(pools)
}
