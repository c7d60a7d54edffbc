//! The vSphere provider, against VMware's simulator.

mod access;
mod addresses;
mod contract;
mod creating;
mod deleting;
mod doctor;
mod guest_data;
mod pools;
mod stop_causes;
mod watching;

use std::collections::VecDeque;
use std::time::Duration;

use herdbook::providers::{Providers, Setup};
use herdbook::warnings::Warnings;
use herdbook_actors::*;
use serde_json::{Value, json};

use crate::support::*;

/// The provider with a test in the place of the actors, and one pool.
struct Rig {
    lab: Lab,
    vcenter: Vcenter,
    pool: PoolKey,
    spec: PoolSpec,
    providers: Providers,
    warnings: Warnings,
    mail: Mail,
    unread: VecDeque<News>,
}

impl Rig {
    async fn new() -> Rig {
        let lab = Lab::new().await;
        let vcenter = Vcenter::start(&lab).await;
        let warnings = Warnings::default();
        let (providers, mail) = providers(&lab, &warnings);
        let pool = PoolKey::new(&lab.namespace, "workers");
        let mut rig =
            Rig { lab, vcenter, pool, spec: PoolSpec::default(), providers, warnings, mail, unread: VecDeque::new() };
        rig.edit(json!({}));
        rig
    }

    /// Sets the pool's section to the plain one with this merge patch.
    fn edit(&mut self, patch: Value) {
        self.spec.provider = self.vcenter.provider(patch);
        self.providers.set_pool(&self.pool, &self.spec).unwrap();
    }

    /// As a restart of herdbook: all that the provider had in memory is lost.
    fn restart(&mut self) {
        (self.providers, self.mail) = providers(&self.lab, &self.warnings);
        self.unread.clear();
        self.providers.set_pool(&self.pool, &self.spec).unwrap();
    }

    fn order(&self, machine: &str, zone: Option<&str>) -> NewVm {
        let blueprint = herdbook::providers::blueprint(&self.pool, &self.spec.provider).unwrap();
        let template = blueprint.template(&self.spec, zone);
        let machine = Identity { name: machine.into(), zone: zone.map(Name::from), template, ..Identity::default() };
        let tags = Tags { installation: "one".into(), pool: self.pool.clone(), machine };
        NewVm { tags, site: blueprint.site, repeat: false, existing: None }
    }

    async fn try_create(&self, machine: &str, repeat: bool) -> Result<Accepted, CallError> {
        self.providers.create(&NewVm { repeat, ..self.order(machine, None) }).await
    }

    async fn create(&self, machine: &str) -> VmRef {
        let vm = self.try_create(machine, false).await.unwrap().vm.unwrap();
        assert_eq!(vm.power, Power::Running);
        VmRef { id: Some(vm.id), ..self.unseen(machine) }
    }

    fn unseen(&self, machine: &str) -> VmRef {
        let (installation, site) = ("one".into(), "/DC0/vm".into());
        VmRef { installation, pool: self.pool.clone(), machine: machine.into(), site, id: None }
    }

    /// Starts the watch, and gives the names in its first list.
    async fn watch(&mut self) -> Vec<String> {
        self.providers.watch(&self.pool, vec!["/DC0/vm".into()]);
        self.list().await
    }

    async fn list(&mut self) -> Vec<String> {
        loop {
            if let News::Vms { vms, .. } = self.next().await {
                return vms.iter().map(|vm| vm.tags.machine.name.to_string()).collect();
            }
        }
    }

    async fn next(&mut self) -> News {
        while self.unread.is_empty() {
            let news = tokio::time::timeout(Duration::from_secs(90), self.mail.next()).await;
            self.unread.extend(news.expect("news comes").unwrap());
        }
        self.unread.pop_front().unwrap()
    }

    /// The next news, which must be of a change of a VM.
    async fn change(&mut self) -> Vm {
        match self.next().await {
            News::Vm(owned) => owned.vm,
            other => panic!("a VM was to change, but the news is {other:?}"),
        }
    }

    /// The next news that is not a change of a VM.
    async fn wait_for_removal(&mut self) -> News {
        loop {
            match self.next().await {
                News::Vm(_) => {}
                news => return news,
            }
        }
    }

    /// Waits until the view is lost, and says why.
    async fn loss(&mut self) -> String {
        loop {
            if let News::VmsLost { cause, .. } = self.next().await {
                return cause;
            }
        }
    }
}

fn providers(lab: &Lab, warnings: &Warnings) -> (Providers, Mail) {
    let (inbox, mail) = Inbox::new();
    let (client, trusted_namespaces) = (lab.client.clone(), [lab.namespace.clone()].into());
    let setup = Setup { client, inbox, installation: "one".into(), trusted_namespaces, flags: Default::default() };
    (Providers::new(setup).with_warnings(warnings.clone()), mail)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, CallError>, cause: &str) {
    assert!(matches!(&outcome, Err(CallError::Refused { message, .. }) if message.contains(cause)), "{outcome:?}");
}

#[track_caller]
fn assert_in_doubt<T: std::fmt::Debug>(outcome: Result<T, CallError>, cause: &str) {
    assert!(matches!(&outcome, Err(CallError::Unknown { message }) if message.contains(cause)), "{outcome:?}");
}
