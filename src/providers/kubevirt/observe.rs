//! The power of every VM, whoever owns it, for `record`. It only lists and watches.

use std::collections::BTreeMap;

use futures::{Stream, StreamExt, stream};
use herdbook_actors::Name;
use herdbook_actors::recorded::{Api, Object, Report, Source};
use kube::Client;

use super::history::InstanceHistory;
use super::objects::{Instance, Meta, VirtualMachine};
use crate::cluster::watch::{Change, Selection, watch};

/// A namespace and a name.
type Key = (Name, Name);

enum News {
    Vms(Change<VirtualMachine>),
    Instances(Change<Instance>),
}

/// Each is unset while it is out of view.
#[derive(Default)]
struct Seen {
    vms: Option<BTreeMap<Key, VirtualMachine>>,
    instances: Option<BTreeMap<Key, Instance>>,
    /// By the UID of the VM.
    histories: BTreeMap<Name, InstanceHistory>,
}

pub fn source() -> Source {
    Source::new(Api::Provider, "kubevirt")
}

/// `root` is the path under which both collections are.
pub fn observe(client: Client, root: String) -> impl Stream<Item = Report> + Send {
    let vms = watch(client.clone(), Selection::all(format!("{root}/virtualmachines"))).map(News::Vms);
    let instances = watch(client, Selection::all(format!("{root}/virtualmachineinstances"))).map(News::Instances);
    let mut seen = Seen::default();
    stream::select(vms, instances).filter_map(move |news| std::future::ready(seen.hear(news)))
}

fn key(meta: &Meta) -> Key {
    (meta.namespace.clone(), meta.name.clone())
}

/// Gives the one object that changed, unless all may have; or why none can be seen.
fn apply<T>(
    all: &mut Option<BTreeMap<Key, T>>,
    change: Change<T>,
    meta: fn(&T) -> &Meta,
) -> Result<Option<Key>, String> {
    match change {
        Change::Listed(objects) => *all = Some(objects.into_iter().map(|one| (key(meta(&one)), one)).collect()),
        Change::Lost(cause) => {
            *all = None;
            return Err(cause);
        }
        Change::Applied(one) => {
            let key = key(meta(&one));
            all.get_or_insert_default().insert(key.clone(), one);
            return Ok(Some(key));
        }
        Change::Deleted(one) => {
            all.get_or_insert_default().remove(&key(meta(&one)));
            return Ok(Some(key(meta(&one))));
        }
    }
    Ok(None)
}

impl Seen {
    fn hear(&mut self, news: News) -> Option<Report> {
        let mut deleted = None;
        match &news {
            News::Vms(Change::Deleted(vm)) => {
                let history = self.histories.remove(&vm.metadata.uid).unwrap_or_default();
                deleted = Some(Object::vm(vm.describe(&vm.metadata.namespace, None, &history)));
            }
            News::Vms(Change::Listed(vms)) => {
                let mut previous = std::mem::take(&mut self.histories);
                self.histories = vms.iter().filter_map(|vm| previous.remove_entry(&vm.metadata.uid)).collect();
            }
            News::Instances(Change::Listed(_)) => {
                self.histories.values_mut().for_each(InstanceHistory::discard_evidence)
            }
            _ => {}
        }
        let changed = match news {
            News::Vms(change) => apply(&mut self.vms, change, |vm| &vm.metadata),
            News::Instances(change) => apply(&mut self.instances, change, |instance| &instance.metadata),
        };
        let changed = match changed {
            Ok(changed) => changed,
            Err(cause) => return Some(Report::Lost(source(), cause)),
        };
        let (vms, instances) = self.vms.as_ref().zip(self.instances.as_ref())?;
        let object = |(key, vm): (&Key, &VirtualMachine)| {
            let instance = instances.get(key).filter(|instance| instance.is_run_of(vm));
            let history = self.histories.entry(vm.metadata.uid.clone()).or_default();
            history.record_instance(instance);
            Object::vm(vm.describe(&key.0, instance, history))
        };
        match changed {
            None => Some(Report::Listed(source(), vms.iter().map(object).collect())),
            Some(key) => deleted.map(Report::Deleted).or(vms.get_key_value(&key).map(object).map(Report::Applied)),
        }
    }
}
