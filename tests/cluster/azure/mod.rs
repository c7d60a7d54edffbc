//! The Azure provider against the fake Azure: call by call, and in `controller` through the binary.

mod access;
mod adoption;
mod contract;
mod controller;
mod disks;
mod doctor;
mod kinds;
mod polling;
mod stop_causes;
mod uniform;
mod unmanaged;
mod vms;

use std::collections::BTreeMap;
use std::sync::Arc;

use clap::{Args, FromArgMatches};
use herdbook::providers::{ProviderFlags, Providers, Setup};
use herdbook::warnings::Warnings;
use herdbook_actors::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::support::azure::{self, Azure};
use crate::support::{Lab, eventually, wait_until};

/// The provider, with a test in the place of the actors.
struct Bench {
    lab: Lab,
    azure: Azure,
    providers: Providers,
    warnings: Warnings,
    news: Arc<Mutex<Vec<News>>>,
    _reader: JoinSet<()>,
}

/// A pool that the provider has been told of.
struct Pool<'a> {
    bench: &'a Bench,
    key: PoolKey,
    spec: PoolSpec,
    blueprint: Blueprint,
}

fn standalone() -> Value {
    json!({"virtualMachine": azure::virtual_machine()})
}

fn flexible() -> Value {
    json!({"scaleSet": "Flex", "virtualMachine": azure::virtual_machine()})
}

fn uniform() -> Value {
    json!({"scaleSet": "Uniform"})
}

/// Lets `section` adopt the instances of its own Uniform set and of `scale_sets`.
fn allow_instance_adoption(section: Value, scale_sets: &[&str]) -> Value {
    with(section, json!({"adoption": {"scaleSets": scale_sets, "allowInstanceDiskDeletion": true}}))
}

fn member_of_flex() -> Value {
    json!({"properties": {"virtualMachineScaleSet": {"id": format!("{}/virtualMachineScaleSets/Flex", azure::COMPUTE)}}})
}

/// It has the empty scale sets `Uniform` and `Flex`.
async fn azure_with_sets(lab: &Lab) -> Azure {
    let azure = Azure::start(lab).await;
    azure.world().add_set("Uniform", "Uniform", 0, json!({}));
    azure.world().add_set("Flex", "Flexible", 0, json!({}));
    azure
}

fn flags(azure: &Azure) -> ProviderFlags {
    let command = ProviderFlags::augment_args(clap::Command::new("run").no_binary_name(true));
    ProviderFlags::from_arg_matches(&command.get_matches_from(azure.flags())).unwrap()
}

fn with(mut value: Value, more: Value) -> Value {
    json_patch::merge(&mut value, &more);
    value
}

/// The message of a call that certainly had no effect.
#[track_caller]
fn refusal<T: std::fmt::Debug>(result: Result<T, CallError>) -> String {
    match result {
        Err(CallError::Refused { message, .. }) => message,
        other => panic!("not refused: {other:?}"),
    }
}

#[track_caller]
fn doubt<T: std::fmt::Debug>(result: Result<T, CallError>) -> String {
    match result {
        Err(CallError::Unknown { message }) => message,
        other => panic!("not in doubt: {other:?}"),
    }
}

#[track_caller]
fn assert_says(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{:?} does not say {part:?}", text.as_ref());
}

impl Bench {
    /// No namespace is trusted with herdbook's own identity.
    async fn new() -> Bench {
        let lab = Lab::new().await;
        let azure = azure_with_sets(&lab).await;
        let warnings = Warnings::default();
        let (providers, news, _reader) = Bench::start(&lab, &azure, &warnings);
        Bench { lab, azure, providers, warnings, news, _reader }
    }

    /// Forgets all but what Azure holds.
    fn restart(&mut self) {
        (self.providers, self.news, self._reader) = Bench::start(&self.lab, &self.azure, &self.warnings);
    }

    fn start(lab: &Lab, azure: &Azure, warnings: &Warnings) -> (Providers, Arc<Mutex<Vec<News>>>, JoinSet<()>) {
        let flags = flags(azure);
        let (inbox, mut mail) = Inbox::new();
        let (news, mut reader) = (Arc::<Mutex<Vec<News>>>::default(), JoinSet::new());
        let heard = news.clone();
        reader.spawn(async move {
            while let Some(news) = mail.next().await {
                heard.lock().extend(news);
            }
        });
        let (client, installation) = (lab.client.clone(), "one".into());
        let providers = Providers::new(Setup { client, inbox, installation, trusted_namespaces: [].into(), flags });
        (providers.with_warnings(warnings.clone()), news, reader)
    }

    fn pool(&self, name: &str, section: Value) -> Pool<'_> {
        self.pool_with(name, section, json!({}))
    }

    fn pool_with(&self, name: &str, section: Value, spec: Value) -> Pool<'_> {
        let spec = serde_json::from_value(with(spec, json!({"provider": azure::provider(section)}))).unwrap();
        let key = PoolKey::new(&self.lab.namespace, name);
        Pool { bench: self, blueprint: self.providers.set_pool(&key, &spec).unwrap(), key, spec }
    }
}

impl Pool<'_> {
    fn name(&self, serial: u64) -> Name {
        format!("{}-{serial}", self.key.name).into()
    }

    fn order(&self, serial: u64) -> NewVm {
        let template = self.blueprint.template(&self.spec, None);
        let zone = self.spec.zones.first().map(|zone| zone.as_str().into());
        let machine = Identity { name: self.name(serial), serial, template, zone, ..Identity::default() };
        let tags = Tags { installation: "one".into(), pool: self.key.clone(), machine };
        NewVm { tags, site: self.blueprint.site.clone(), repeat: false, existing: None }
    }

    async fn create(&self, serial: u64) -> Result<Accepted, CallError> {
        self.bench.providers.create(&self.order(serial)).await
    }

    async fn repeat(&self, serial: u64) -> Result<Accepted, CallError> {
        self.bench.providers.create(&NewVm { repeat: true, ..self.order(serial) }).await
    }

    async fn adopt(&self, serial: u64, provider_id: &str) -> Result<Accepted, CallError> {
        self.bench.providers.create(&NewVm { existing: Some(provider_id.into()), ..self.order(serial) }).await
    }

    /// Creates a machine, and waits until its VM runs.
    async fn running(&self, serial: u64) -> Vm {
        self.create(serial).await.unwrap();
        let running = async || self.look_up(serial, None).await.unwrap().filter(|vm| vm.power == Power::Running);
        eventually("the VM runs", running).await
    }

    fn vm_ref(&self, serial: u64, vm: Option<&Vm>) -> VmRef {
        let (site, id) = (vm.map_or(&self.blueprint.site, |vm| &vm.site).clone(), vm.map(|vm| vm.id.clone()));
        VmRef { installation: "one".into(), pool: self.key.clone(), machine: self.name(serial), site, id }
    }

    async fn look_up(&self, serial: u64, vm: Option<&Vm>) -> Result<Option<Vm>, CallError> {
        Ok(self.bench.providers.look_up(&self.vm_ref(serial, vm)).await?.map(|owned| owned.vm))
    }

    async fn delete(&self, serial: u64, vm: &Vm) -> Result<(), CallError> {
        self.bench.providers.delete(&self.vm_ref(serial, Some(vm))).await
    }

    fn watch(&self, more: &[&Vm]) {
        let sites = [&self.blueprint.site].into_iter().chain(more.iter().map(|vm| &vm.site));
        self.bench.providers.watch(&self.key, sites.cloned().collect());
    }

    /// The pool's VMs as the news has them, or why they are out of view.
    fn view(&self) -> Result<BTreeMap<Name, Vm>, String> {
        let mut view: Result<BTreeMap<Name, Vm>, String> = Err(String::new());
        let entry = |owned: &OwnedVm| (owned.tags.machine.name.clone(), owned.vm.clone());
        for news in self.bench.news.lock().iter() {
            match (news, &mut view) {
                (News::Vms { pool, vms }, _) if *pool == self.key => view = Ok(vms.iter().map(entry).collect()),
                (News::VmsLost { pool, cause }, _) if *pool == self.key => view = Err(cause.clone()),
                (News::Vm(owned), Ok(vms)) if owned.tags.pool == self.key => vms.extend([entry(owned)]),
                (News::VmMissing { pool, machine }, Ok(vms)) if *pool == self.key => drop(vms.remove(machine)),
                (News::VmDestroyed { .. }, _) => panic!("a list cannot tell that a VM was destroyed"),
                _ => {}
            }
        }
        view
    }

    async fn sees(&self, serial: u64, power: Power) -> Vm {
        eventually(&format!("{} is seen as {power:?}", self.name(serial)), async || {
            let vm = self.view().map(|mut vms| vms.remove(&self.name(serial)));
            vm.clone().ok().flatten().filter(|vm| vm.power == power).ok_or(vm)
        })
        .await
    }

    async fn counts(&self, count: usize) {
        let counted =
            async || Some(self.view().map(|vms| vms.len())).filter(|seen| *seen != Ok(count)).map_or(Ok(()), Err);
        eventually(&format!("{count} VMs are in view"), counted).await;
    }

    async fn is_blind(&self, why: &str) {
        let blind = async || {
            Some(self.view()).filter(|view| !view.as_ref().is_err_and(|cause| cause.contains(why))).map_or(Ok(()), Err)
        };
        eventually(&format!("the view is lost for {why:?}"), blind).await;
    }
}
