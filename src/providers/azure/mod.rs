//! Azure: standalone VMs, and Uniform and Flexible scale sets. See `docs/azure.md`.

mod account;
mod arm;
mod binding;
mod body;
mod disks;
mod doctor;
mod error;
mod flags;
mod ledger;
mod login;
mod model;
mod monitor;
mod observe;
mod plain;
mod poll;
mod scale_out;
mod section;
mod set_checks;
mod shared;
mod site;
mod uniform;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use herdbook_actors::{Accepted, Blueprint, CallError, Identity, Name, OwnedVm, PoolKey, Restart, Tags, VmRef};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::Instant;

use self::account::Account;
use self::arm::Only;
use self::binding::{Job, Want};
use self::error::Error;
pub use self::flags::Flags;
use self::login::Credential;
use self::model::{Resource, ScaleSet};
use self::monitor::{Monitor, SetState};
pub use self::observe::{Observer, ObserverFlags};
use self::section::{OwnIdentity, Section, VmType};
use self::set_checks::{beyond_uniform, get_peak_size};
use self::site::Site;
use self::uniform::Queue;
use super::slots::Slots;
use super::{Check, Driver, Order, Pool, Reporter, Setup};

/// A credential or a queue that no pool has used for this long leaves memory.
const KEPT_FOR: Duration = Duration::from_secs(600);

pub struct Azure {
    flags: Flags,
    /// Each with the time of its last use.
    accounts: Mutex<Vec<(Credential, Instant, Arc<Account>)>>,
    queues: Slots<(PoolKey, Site), Queue>,
    set_states: Slots<(PoolKey, Site), Mutex<SetState>>,
}

#[derive(PartialEq)]
pub struct Access {
    credential: Credential,
    only: Option<VmType>,
    /// The site of new VMs, whose scale set the watch reports conditions for.
    site: Site,
}

/// A site, as one pool may use it.
#[derive(Clone)]
struct Place {
    account: Arc<Account>,
    site: Site,
    only: Option<VmType>,
}

/// Which API the VMs of a site have.
enum Home {
    /// That of single VMs, whether or not they are in a Flexible set.
    Group,
    Uniform(Box<ScaleSet>),
    /// The site's scale set does not exist.
    Nowhere,
}

impl Place {
    /// Detects the kind of the site, and refuses one that `vmType` rules out before any call to its API. The site of a
    /// Flexible set becomes its group.
    async fn settle(&mut self, max_age: Duration) -> error::Result<Home> {
        let Some(name) = &self.site.set else {
            VmType::admit(self.only, format_args!("a VM in {}", self.site), &[VmType::Vm, VmType::VmssFlex])?;
            return Ok(Home::Group);
        };
        let what = format!("the scale set {name}");
        VmType::admit(self.only, &what, &[VmType::Vmss, VmType::VmssFlex])?;
        let Some(set) = self.account.set(&self.site, max_age).await? else { return Ok(Home::Nowhere) };
        VmType::admit(self.only, &what, &[set.kind()])?;
        if set.kind() == VmType::Vmss {
            return Ok(Home::Uniform(Box::new(set)));
        }
        self.site = self.site.group();
        Ok(Home::Group)
    }

    /// The same for a call. That a set does not exist is never taken from an earlier answer.
    async fn home(&mut self) -> error::Result<Home> {
        match self.settle(self.account.polls(poll::SET_POLLS)).await? {
            Home::Nowhere => self.settle(Duration::ZERO).await,
            home => Ok(home),
        }
    }

    async fn find(&mut self, vm: &VmRef) -> error::Result<Option<(Resource, OwnedVm)>> {
        match self.home().await? {
            Home::Group => self.find_vm(vm).await,
            Home::Uniform(set) => self.find_instance(&set, vm).await,
            Home::Nowhere => Ok(None),
        }
    }
}

/// The tags of a resource, if it is the VM that a call means.
fn recognise(vm: &VmRef, resource: &Resource, tags: Option<Tags>) -> error::Result<Option<Tags>> {
    match (&vm.id, tags) {
        (Some(id), _) if **id != resource.unique_id() => Ok(None),
        // It is not gone, and without its tags it is not herdbook's to touch.
        (Some(_), None) => Err(Error::Refused(format!("{} has lost herdbook's tags: restore them", resource.id))),
        (_, tags) => Ok(tags.filter(|tags| {
            tags.installation == vm.installation && tags.pool == vm.pool && tags.machine.name == vm.machine
        })),
    }
}

impl Azure {
    fn place(&self, access: &Access, site: Site) -> error::Result<Place> {
        let mut accounts = self.accounts.lock();
        let account = match accounts.iter().position(|(credential, ..)| *credential == access.credential) {
            Some(at) => accounts.swap_remove(at).2,
            None => Arc::new(Account::new(&self.flags, access.credential.clone())?),
        };
        accounts.retain(|(_, used, account)| Arc::strong_count(account) > 1 || used.elapsed() < KEPT_FOR);
        accounts.push((access.credential.clone(), Instant::now(), account.clone()));
        Ok(Place { account, site, only: access.only })
    }

    fn queue(&self, pool: &Pool, site: &Site) -> Arc<Queue> {
        self.queues.get((pool.key.clone(), site.clone()))
    }

    async fn bind(
        &self,
        pool: &Pool,
        place: &Place,
        order: &Order<'_>,
        want: Want,
        data: Option<String>,
    ) -> error::Result<Option<Accepted>> {
        place
            .bind(
                &self.queue(pool, &place.site),
                Job { tags: order.vm.tags.clone(), want, repeat: order.vm.repeat },
                data,
            )
            .await
    }
}

#[async_trait]
impl Driver for Azure {
    const NAME: &'static str = "azure";
    type Section = Section;
    type Access = Access;

    fn new(setup: &Setup) -> Azure {
        Azure {
            flags: setup.flags.azure.clone(),
            accounts: Mutex::default(),
            queues: Slots::new(KEPT_FOR),
            set_states: Slots::new(KEPT_FOR),
        }
    }

    fn blueprint(_: &PoolKey, section: &Section, written: &Value) -> Result<Blueprint, String> {
        section.blueprint(written).map_err(|error| error.to_string())
    }

    async fn access(&self, pool: &Pool, section: &Section) -> Result<Access, String> {
        let credential = match (&section.credentials_secret, section.identity) {
            (Some(secret), None) => {
                let secret = pool.secret(&secret.name).await?;
                let text = |key| secret.text(key).map(|text| text.expose_secret().to_owned());
                let (tenant, client) = (text("tenantId")?, text("clientId")?);
                Credential::Secret { tenant, client, secret: text("clientSecret")?.into() }
            }
            (None, Some(identity)) => {
                pool.require_trust("herdbook's own Azure identity")?;
                match identity {
                    OwnIdentity::Workload => Credential::Workload,
                    OwnIdentity::Managed => Credential::Managed,
                }
            }
            _ => return Err("spec.provider.azure must have exactly one of credentialsSecret and identity".into()),
        };
        let site = section.get_site().map_err(|error| error.to_string())?;
        self.set_states.get((pool.key.clone(), site.clone())).lock().peak_size = get_peak_size(&pool.spec);
        Ok(Access { credential, only: section.vm_type, site })
    }

    async fn watch(
        &self,
        pool: &Pool,
        access: &Access,
        sites: &[Name],
        report: &Reporter,
    ) -> Result<Infallible, String> {
        // A site that a guest has garbled holds no VM, and must not blind the pool.
        let sites: Vec<Site> = sites.iter().filter_map(|site| Site::parse(site).ok()).collect();
        let sets = sites.iter().filter(|site| site.set.is_some());
        let states = sets.map(|site| (site.clone(), self.set_states.get((pool.key.clone(), site.clone())))).collect();
        let monitor = Monitor { pool, site: access.site.clone(), states };
        let watch = async { poll::watch(&self.place(access, access.site.clone())?, &sites, &monitor, report).await };
        watch.await.map_err(|error| error.to_string())
    }

    async fn create(
        &self,
        pool: &Pool,
        section: &Section,
        access: &Access,
        order: &Order<'_>,
    ) -> Result<Accepted, CallError> {
        let (site, tags) = (Site::parse(&order.vm.site)?, &order.vm.tags);
        let mut place = self.place(access, site.clone())?;
        match place.home().await.map_err(Error::not_sent)? {
            Home::Group => {
                let mut body = body::vm(section, &site, tags)?;
                let provider_id = site::provider_id(&place.site.vm(&tags.machine.name)?);
                if let Some(data) = body::custom_data(order.user_data(&provider_id).await?)? {
                    body["properties"]["osProfile"]["customData"] = data.into();
                }
                Ok(place.create_vm(&tags.machine.name, &body).await?)
            }
            Home::Uniform(set) => {
                let data = order.shared_user_data().await.map_err(|cause| place.refusal(&cause.to_string()))?;
                if let Some(cause) = beyond_uniform(section, &set, tags.machine.zone.as_deref(), data.is_some()) {
                    return Err(place.refusal(cause).into());
                }
                Ok(self.bind(pool, &place, order, Want::Any, body::custom_data(data)?).await?.unwrap_or_default())
            }
            Home::Nowhere => Err(place.refusal("it does not exist").into()),
        }
    }

    async fn resume(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        order: &Order<'_>,
    ) -> Result<Option<Accepted>, CallError> {
        let mut place = self.place(access, Site::parse(&order.vm.site)?)?;
        Ok(match place.home().await? {
            Home::Group => {
                place.find_vm(&order.vm_ref()).await?.map(|(_, owned)| Accepted { vm: Some(owned.vm), note: None })
            }
            Home::Uniform(_) => self.bind(pool, &place, order, Want::Earlier, None).await?,
            Home::Nowhere => None,
        })
    }

    async fn adopt(
        &self,
        pool: &Pool,
        section: &Section,
        access: &Access,
        order: &Order<'_>,
        provider_id: &str,
    ) -> Result<Accepted, CallError> {
        let (site, name) = Site::of_provider_id(provider_id)?;
        section.check_adoption_group(&site)?;
        let (mut place, repeat) = (self.place(access, site)?, order.vm.repeat);
        Ok(match place.home().await.map_err(|error| error.doubt_if(repeat))? {
            Home::Group => place.adopt_vm(&name, &order.vm.tags, repeat).await?,
            Home::Uniform(_) => {
                section.check_instance_adoption(&place.site)?;
                self.bind(pool, &place, order, Want::Numbered(name), None).await?.unwrap_or_default()
            }
            Home::Nowhere => Err(place.refusal("it does not exist"))?,
        })
    }

    async fn look_up(
        &self,
        pool: &Pool,
        _: &Section,
        access: &Access,
        vm: &VmRef,
    ) -> Result<Option<OwnedVm>, CallError> {
        let mut place = self.place(access, Site::parse(&vm.site)?)?;
        // A create in doubt may have made an instance that does not have its name yet. Were the machine called absent,
        // that instance would run on, uncounted.
        if vm.id.is_none() && matches!(place.home().await?, Home::Uniform(_)) {
            let machine = Identity { name: vm.machine.clone(), template: "unknown".into(), ..Identity::default() };
            let tags = Tags { installation: vm.installation.clone(), pool: vm.pool.clone(), machine };
            place.bind(&self.queue(pool, &place.site), Job { tags, want: Want::Earlier, repeat: true }, None).await?;
        }
        Ok(place.find(vm).await?.map(|(_, owned)| owned))
    }

    async fn restart(&self, _: &Pool, _: &Section, access: &Access, vm: &VmRef, how: Restart) -> Result<(), CallError> {
        let mut place = self.place(access, Site::parse(&vm.site)?)?;
        let found = place.find(vm).await.map_err(Error::not_sent)?;
        let (resource, _) = found.ok_or_else(|| CallError::refused("the VM does not exist"))?;
        let action = match how {
            Restart::PowerOn => "start",
            Restart::Reset => "restart",
        };
        // The set has these actions too, and there they reach every instance unless told otherwise.
        let path = format!("{}/{action}", place.site.vm(resource.name())?);
        place.account.arm.write(reqwest::Method::POST, &path, Only::Always, None).await?;
        Ok(())
    }

    async fn delete(&self, pool: &Pool, _: &Section, access: &Access, vm: &VmRef) -> Result<(), CallError> {
        let mut place = self.place(access, Site::parse(&vm.site)?)?;
        match place.home().await? {
            Home::Group => place.delete_vm(vm).await?,
            Home::Uniform(_) => place.delete_instance(&self.queue(pool, &place.site), vm).await?,
            Home::Nowhere => {}
        }
        Ok(())
    }

    async fn list_retained_disks(
        &self,
        _: &Pool,
        _: &Section,
        access: &Access,
        vm: &VmRef,
    ) -> Result<Vec<String>, CallError> {
        let mut place = self.place(access, Site::parse(&vm.site)?)?;
        // An instance of a Uniform set leaves only disks that others have attached to it.
        let Home::Group = place.home().await? else { return Ok(Vec::new()) };
        Ok(place.find_vm(vm).await?.map(|(resource, _)| resource.list_retained_disks()).unwrap_or_default())
    }

    async fn check_prerequisites(&self, pool: &Pool, section: &Section, access: &Access) -> Vec<Check> {
        match self.place(access, access.site.clone()) {
            Ok(place) => doctor::check_prerequisites(pool, section, place).await,
            Err(error) => vec![Check { subject: "credentials".into(), result: Err(error.to_string()) }],
        }
    }

    fn server(_: &PoolKey, section: &Section) -> String {
        section.subscription_id.to_lowercase()
    }

    fn concurrency(&self, section: &Section) -> usize {
        // All the calls of one moment to a Uniform set are one write, so the more there are at once the better.
        if section.scale_set.is_some() && section.virtual_machine.is_none() { 1000 } else { 128 }
    }
}
