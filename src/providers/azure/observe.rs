//! The power of the VMs that provider IDs name, whoever owns them, for `record`. It only lists.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use herdbook_actors::recorded::{Api, Object, Report, Source};
use herdbook_actors::{Name, Vm};

use super::Flags;
use super::account::Account;
use super::arm::List;
use super::login::Credential;
use super::model::Resource;
use super::section::VmType;
use super::site::Site;

/// Provider IDs come from Nodes, so they must not be able to use up the subscription's reads.
const MAX_LISTS: usize = 200;

#[derive(clap::Args)]
#[group(id = "azure-observer")]
pub struct ObserverFlags {
    /// Record power states from Azure. `secret` reads AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET
    #[arg(long, value_name = "KIND")]
    azure_identity: Option<Identity>,
    #[command(flatten)]
    azure: Flags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Identity {
    Workload,
    Managed,
    Secret,
}

pub struct Observer {
    account: Account,
    lost: Option<String>,
}

impl Observer {
    /// `None` if no identity is given. It calls nothing.
    pub fn new(flags: &ObserverFlags) -> Result<Option<Observer>, String> {
        let variable =
            |name| std::env::var(name).map_err(|_| format!("--azure-identity secret needs the variable {name}"));
        let credential = match flags.azure_identity {
            None => return Ok(None),
            Some(Identity::Workload) => Credential::Workload,
            Some(Identity::Managed) => Credential::Managed,
            Some(Identity::Secret) => Credential::Secret {
                tenant: variable("AZURE_TENANT_ID")?,
                client: variable("AZURE_CLIENT_ID")?,
                secret: variable("AZURE_CLIENT_SECRET")?.into(),
            },
        };
        let account = Account::new(&flags.azure, credential).map_err(|error| error.to_string())?;
        Ok(Some(Observer { account, lost: None }))
    }

    /// `wanted` gives the provider IDs at each poll. Those of other providers are ignored.
    pub fn observe(self, wanted: impl Fn() -> BTreeSet<Name> + Send + Sync) -> impl Stream<Item = Report> + Send {
        let polls = stream::unfold((self, wanted, Duration::ZERO), |(mut observer, wanted, pause)| async move {
            tokio::time::sleep(pause).await;
            let pause = observer.account.polls(1);
            Some((observer.poll(wanted()).await, (observer, wanted, pause)))
        });
        polls.flat_map(stream::iter)
    }

    async fn poll(&mut self, wanted: BTreeSet<Name>) -> Vec<Report> {
        let mut lists = BTreeMap::<String, Vec<(Site, String, Name)>>::new();
        for id in wanted {
            if let Ok((site, name)) = Site::of_provider_id(&id) {
                lists.entry(site.states()).or_default().push((site, name, id));
            }
        }
        let mut failure = (lists.len() > MAX_LISTS).then(|| format!("Nodes name more than {MAX_LISTS} scale sets"));
        let mut vms = Vec::new();
        for (path, members) in lists.iter().take(MAX_LISTS) {
            let lifetime = |list: &List<Resource>| self.account.lifetime(&members[0].0, list);
            match self.account.list(path, lifetime).await {
                Ok(list) => vms.extend(described(&list.value.items, members)),
                Err(error) => failure = Some(error.to_string()),
            }
        }
        let source = Source::new(Api::Provider, "azure");
        let before = std::mem::replace(&mut self.lost, failure.clone());
        let Some(cause) = failure else { return vec![Report::Listed(source, vms)] };
        // One list that fails must not hide the others.
        let lost = before.is_none().then_some(Report::Lost(source, cause));
        lost.into_iter().chain(vms.into_iter().map(Report::Applied)).collect()
    }
}

fn described(listed: &[Resource], members: &[(Site, String, Name)]) -> Vec<Object> {
    let listed: HashMap<String, &Resource> = listed.iter().map(|vm| (vm.id.to_lowercase(), vm)).collect();
    let describe = |(site, name, provider_id): &(Site, String, Name)| {
        let resource = listed.get(&site.vm(name).ok()?.to_lowercase())?;
        let kind = if site.set.is_some() { VmType::Vmss } else { resource.kind() };
        let standing = resource.standing();
        Some(Object::vm(Vm {
            id: resource.unique_id().into(),
            site: site.name(),
            provider_id: provider_id.clone(),
            power: standing.power,
            ephemeral_root: None,
            evicted: false,
            hostname: None,
            kind: Some(kind.name().into()),
            detail: standing.detail,
            stop_cause: standing.stop_cause,
            changed_by: None,
        }))
    };
    members.iter().filter_map(describe).collect()
}
