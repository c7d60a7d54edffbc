//! HerdMachines.

use herdbook_actors::{Annotation, Flags, MachineView, Phase};
use serde_json::{Value, json};

use super::Writer;
use crate::cluster::api::Collection;
use crate::cluster::keys;
use crate::cluster::mirror::{MachineKey, Shown, State};
use crate::cluster::objects::{CardCondition, CardObject, CardStatus, paper_annotations};

enum Write {
    Create(Value),
    Patch(Value),
    Delete { uid: String },
}

impl Writer<'_> {
    pub(super) async fn write_card(&self, key: MachineKey) -> kube::Result<()> {
        self.mirror.queues.rush.lull().await;
        let Some((write, before)) = self.plan_card(&key) else { return Ok(()) };
        let cards = Collection::new(&self.home, keys::machines_path(Some(&key.0)));
        let write = async {
            match write {
                Write::Create(card) => cards.create(&card).await.map(Some),
                Write::Patch(patch) => cards.patch(&key.1, &patch).await.map(Some),
                Write::Delete { uid } => cards.delete(&key.1, &uid).await.map(|()| None),
            }
        };
        self.settle(before.as_deref(), |state: &State| state.cards.get(&key).map(|card| &*card.version), write).await
    }

    /// The write that is needed, and the version that it rests on.
    fn plan_card(&self, key: &MachineKey) -> Option<(Write, Option<String>)> {
        let state = &mut *self.mirror.lock();
        let Shown { pool, view } =
            state.machines.get(key).filter(|_| state.open && !state.failed_namespaces.contains_key(&key.0))?;
        let card = state.cards.get(key);
        let write = match (view, card) {
            (Some(_), _) if !state.pools.contains_key(pool) => return None,
            (Some(view), None) => Write::Create(whole(view, None)),
            (Some(view), Some(card)) if shows(card, view) => return None,
            (Some(view), Some(card)) => Write::Patch(whole(view, Some(card))),
            (None, Some(card)) if !card.deleting => Write::Delete { uid: card.uid.to_string() },
            (None, _) => {
                // The pool's finalizer may have been waiting for this.
                self.mirror.queues.pool(state, pool);
                state.machines.remove(key);
                return None;
            }
        };
        Some((write, card.map(|card| card.version.clone())))
    }
}

fn shows(card: &CardObject, view: &MachineView) -> bool {
    card.papers.as_ref() == Some(&view.papers)
        && card.pool_label.as_deref() == Some(&view.papers.tags.pool.name)
        && card.status == status(view)
        && lacking(&view.inherited_flags, &card.flags).next().is_none()
}

/// A new HerdMachine, or a patch of one that exists. What people have annotated on that one stays as it is.
fn whole(view: &MachineView, card: Option<&CardObject>) -> Value {
    let none = Flags::default();
    let inherited = lacking(&view.inherited_flags, card.map_or(&view.card_flags, |card| &card.flags));
    let restored = lacking(if card.is_none() { &view.card_flags } else { &none }, &none);
    let mut annotations = paper_annotations(&view.papers);
    annotations.retain(|_, value| card.is_some() || !value.is_null());
    annotations.extend(inherited.chain(restored).map(|flag| (flag.key.clone(), json!(flag.value))));
    let tags = &view.papers.tags;
    json!({
        "apiVersion": format!("{}/{}", keys::GROUP, keys::VERSION),
        "kind": "HerdMachine",
        "metadata": {"name": tags.machine.name, "labels": {keys::POOL: tags.pool.name}, "annotations": annotations},
        "status": status(view),
    })
}

fn lacking<'a>(wanted: &'a Flags, present: &'a Flags) -> impl Iterator<Item = &'a Annotation> {
    [(&wanted.mark, &present.mark), (&wanted.keep, &present.keep), (&wanted.abandon, &present.abandon)]
        .into_iter()
        .filter_map(|(wanted, present)| wanted.as_deref().filter(|_| present.is_none()))
}

/// Leaves out what changes several times on the way up or down, as each change would be a write.
fn status(view: &MachineView) -> CardStatus {
    let serving = matches!(view.phase, Phase::Ready | Phase::Unhealthy);
    let ready = if view.phase == Phase::Ready { "True" } else { "False" };
    CardStatus {
        phase: format!("{:?}", view.phase),
        create_reason: view.reason.to_string(),
        removal_reason: view.papers.leaving.map(|reason| reason.to_string()),
        node: view.node.as_ref().filter(|_| view.papers.joined).map(|node| node.name.clone()),
        provider_id: view.provider_id.clone(),
        zone: view.papers.tags.machine.zone.clone(),
        power: view.power.filter(|_| serving).map(|power| format!("{power:?}")),
        kept: view.kept,
        message: view.message.clone(),
        conditions: vec![CardCondition { kind: "Ready".to_owned(), status: ready.to_owned() }],
    }
}
