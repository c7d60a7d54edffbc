//! Joins what a machine's object, its Node and its VM say, and tells its actor and its pool.

use herdbook_journal::Error;

use super::mirror::is_stand_in;
use super::{PATIENCE, Recorder, View};
use crate::machine::{Machine, MachineObservation, NodeSeen};
use crate::pool::PoolObservation;
use crate::recorded::*;
use crate::{Name, PoolKey, Power, RemovalReason, Status, Vm};

/// A machine as the mirror has it.
struct Joined<'a> {
    id: &'a Id,
    object: &'a MachineObject,
    node: Option<(&'a Name, &'a NodeObject)>,
}

impl Recorder {
    pub(super) async fn tell_machine(&mut self, id: &Id, mut how: How) -> Result<(), Error> {
        let object = self.mirror.machine(id);
        let (key, name, known) = match (self.machines.get(id).cloned(), &object) {
            (Some((key, name)), _) => {
                let Some(known) = self.paddocks.get(&key).and_then(|paddock| paddock.facts(&name)) else {
                    return Ok(());
                };
                (key, name, known)
            }
            (None, Some(object)) => {
                let Some((key, name, set)) = self.place(id, object, &mut how).await? else {
                    if self.homeless.get(id).is_some_and(|until| *until <= self.now()) {
                        self.homeless.remove(id);
                    }
                    return Ok(());
                };
                (key, name, Facts { object: id.clone(), uid: object.uid.clone(), set, ..Facts::default() })
            }
            (None, None) => {
                self.homeless.remove(id);
                if id.api == Api::Kubernetes {
                    self.stirred.extend(self.strays.remove(&id.name));
                }
                return Ok(());
            }
        };
        self.homeless.remove(id);
        // Only a list or a watch of its kind can say that it is gone.
        let in_view = self.sources.iter().any(|(source, view)| source.holds(id) && !matches!(view, View::Lost { .. }));
        let ended = matches!(known.life, Life::Gone | Life::Superseded);
        let object = object.filter(|object| object.uid == known.uid && !ended);
        let joined = object.as_ref().map(|object| Joined { id, object, node: self.mirror.node_of(object) });
        let facts = match &joined {
            Some(_) if is_stand_in(id) && known.life == Life::Present && self.mirror.claimant(id).is_some() => {
                Facts { life: Life::Superseded, ..known }
            }
            Some(joined) => self.facts(joined, known),
            None if ended || !in_view => known,
            None => Facts { life: Life::Gone, ..known },
        };
        let Some(paddock) = self.paddocks.get(&key) else { return Ok(()) };
        let observations =
            paddock.machines.get(&name).map(|actor| self.observations(joined.as_ref(), &facts, &actor.state()));
        let node = paddock.machines.get(&name).and_then(|actor| actor.state().node.clone());
        if let Some(node) = node.filter(|node| facts.life == Life::Gone && !node.uid.is_empty())
            && id.api != Api::Kubernetes
            && self.mirror.claimant(&Id::node(&node.name)).is_none()
        {
            self.strays.insert(node.name, key.clone());
        }
        let sighting = Sighting::Machine { name: name.clone(), facts: Box::new(facts), how };
        self.tell_pool(&key, PoolObservation::Recorded(sighting), None).await?;
        if let Some(actor) = self.paddocks.get(&key).and_then(|paddock| paddock.machines.get(&name)) {
            for observation in observations.into_iter().flatten() {
                actor.hear(observation, None).await?;
            }
        }
        self.report(&key, &name).await
    }

    /// Finds a new machine's pool, name and set, unless it is to wait or is no machine of its own.
    async fn place(
        &mut self,
        id: &Id,
        object: &MachineObject,
        how: &mut How,
    ) -> Result<Option<(PoolKey, Name, Name)>, Error> {
        if is_stand_in(id) && !self.stands_alone(id, object) {
            return Ok(None);
        }
        let owner = self.mirror.owner_of(id, object);
        let home = match self.mirror.home_of(owner.as_ref(), object) {
            Some(home) => home,
            None => {
                let now = self.now();
                if *how == How::Watched && now < *self.homeless.entry(id.clone()).or_insert(now + PATIENCE) {
                    return Ok(None);
                }
                let pool = PoolKey::new(&id.namespace, owner.as_ref().map_or("machines", |owner| &owner.name));
                Home { controller: id.api, pool }
            }
        };
        let key = self.open(&home).await?;
        let Some(paddock) = self.paddocks.get(&key) else { return Ok(None) };
        if *how == How::AfterGap && paddock.opened == Some(self.now()) {
            *how = How::AtFirst;
        }
        let node = self.mirror.node_of(object).filter(|_| is_stand_in(id));
        let name = node.map_or(&object.name, |(name, _)| name).clone();
        if paddock.facts(&name).is_some() {
            // Its namesake is on its way out.
            self.homeless.insert(id.clone(), self.now() + PATIENCE);
            return Ok(None);
        }
        self.machines.insert(id.clone(), (key.clone(), name.clone()));
        let set = owner.filter(|owner| &*owner.kind == "MachineSet").map(|owner| owner.name);
        Ok(Some((key, name, set.unwrap_or_default())))
    }

    /// Whether a Node or a listed instance is to be recorded as a machine. It notes a Node that is a stray instead.
    fn stands_alone(&mut self, id: &Id, object: &MachineObject) -> bool {
        let claimed = self.mirror.claimant(id).is_some();
        let Some(Body::Node(node)) = self.mirror.get(id) else {
            // A group with any machine objects has one for each, sooner or later.
            let pool = object.home.as_ref().and_then(|home| self.paddocks.get(&home.pool));
            let has_objects = pool.is_some_and(|paddock| {
                let pool = paddock.pool.state();
                let first = pool.recorded.as_ref().and_then(|recorded| recorded.machines.values().next());
                first.is_some_and(|followed| !is_stand_in(&followed.facts.object))
            });
            return !claimed && !has_objects;
        };
        let owner = node.owner.as_ref().and_then(|owner| self.groups.get(owner));
        let stray_of = self.strays.get(&id.name).or(owner).filter(|_| !claimed).cloned();
        let before = match &stray_of {
            Some(pool) => self.strays.insert(id.name.clone(), pool.clone()),
            None => self.strays.remove(&id.name),
        };
        if before != stray_of {
            self.stirred.extend(before.into_iter().chain(stray_of.clone()));
        }
        !claimed && stray_of.is_none() && (node.pool.is_some() || !self.has_controllers())
    }

    fn facts(&self, joined: &Joined, known: Facts) -> Facts {
        let Joined { id, object, node } = *joined;
        let node = node.map(|(_, node)| node);
        let health = node.map(|node| &node.health).or(object.health.as_ref());
        let off =
            self.vm(joined).is_some_and(|vm| vm.power == Power::Stopped) || node.is_some_and(|node| node.shut_down);
        let status = health.map(|health| health.ready).filter(|ready| *ready != Status::True);
        let named = self.mirror.linked(object.name.clone()).find_map(|(group, body)| match body {
            Body::Group(own) if group.namespace == id.namespace => {
                own.marks.iter().find(|(name, _)| *name == object.name)
            }
            _ => None,
        });
        let chosen = named.map(|(_, mark)| Statement {
            reason: RemovalReason::Marked,
            inferred: false,
            decisive: true,
            text: format!("the autoscaler named it in {}", mark.key),
        });
        let mark = object.mark.clone().or_else(|| node?.mark.clone()).or(named.map(|(_, mark)| Box::new(mark.clone())));
        let leaving = object.deleting || known.life == Life::Deleting;
        Facts {
            created: object.created,
            zone: known.zone.clone().or(object.zone.clone()).or_else(|| node?.zone.clone()),
            evidence: object.evidence.iter().chain(node.into_iter().flat_map(|node| &node.evidence)).cloned().collect(),
            stated: object.stated.clone().or(chosen).or_else(|| node?.stated.clone()),
            // Some controllers mark whatever they delete, which says nothing of why.
            mark: if leaving { known.mark.clone() } else { mark },
            outdated: object.outdated,
            allowance: status
                .or(off.then_some(Status::Unknown))
                .and_then(|status| self.mirror.allowance(id, object, status)),
            unready_since: health.and_then(|health| health.since),
            life: if leaving { Life::Deleting } else { Life::Present },
            ..known
        }
    }

    fn vm(&self, joined: &Joined) -> Option<&Vm> {
        self.mirror.vm(joined.provider_id()?, &joined.id.namespace)
    }

    /// What a machine's own actor is to hear.
    fn observations(&self, joined: Option<&Joined>, facts: &Facts, machine: &Machine) -> Vec<MachineObservation> {
        // Until a delete has its reason, the machine must stand as it did before.
        if matches!(facts.life, Life::Deleting | Life::Gone) && machine.removal.is_none() {
            return Vec::new();
        }
        let provider_id = joined.and_then(Joined::provider_id).or(machine.provider_id.as_ref()).cloned();
        let life = if facts.life == Life::Deleting { Life::Present } else { facts.life };
        let mut all = vec![MachineObservation::Recorded(Presence { provider_id, life })];
        if let Some(joined) = joined.filter(|_| life == Life::Present) {
            all.extend(self.vm_observation(joined, machine));
            all.extend(self.node_observation(joined, machine));
            all.push(MachineObservation::PoolMark(facts.mark.clone()));
        }
        all
    }

    fn is_open(&self, id: &Id) -> bool {
        self.sources.get(&Source { api: id.api, kind: id.kind.clone() }) == Some(&View::Open)
    }

    fn node_observation(&self, joined: &Joined, machine: &Machine) -> Option<MachineObservation> {
        let had_own = machine.node.as_ref().map_or(machine.joined, |node| !node.uid.is_empty());
        let (name, uid, health) = match joined.node {
            Some((name, node)) => (name, node.uid.clone(), &node.health),
            None if had_own => return self.is_open(&Id::node("")).then_some(MachineObservation::NodeDeleted),
            // Its Node is in a cluster that is not watched, and is known only through its controller.
            None => (joined.object.node.as_ref()?, Name::default(), joined.object.health.as_ref()?),
        };
        let (name, NodeHealth { ready, trouble, .. }) = (name.clone(), health.clone());
        let seen = NodeSeen { name, uid, ready, trouble, ..NodeSeen::default() };
        Some(MachineObservation::Node(Box::new(seen)))
    }

    fn vm_observation(&self, joined: &Joined, machine: &Machine) -> Option<MachineObservation> {
        let provider_id = joined.provider_id()?.clone();
        let shut_down = joined.node.is_some_and(|(_, node)| node.shut_down);
        let from_provider = machine.vm.as_ref().map(|vm| vm.detail.as_deref() != Some(BY_TAINT));
        let mut vm = match (self.vm(joined), from_provider) {
            (Some(vm), _) => vm.clone(),
            (None, Some(true)) => {
                return self.is_open(&Object::vm_id(&provider_id, "")).then_some(MachineObservation::VmNotFound);
            }
            (None, None) if !shut_down => return None,
            (None, _) => Vm {
                id: Name::default(),
                site: Name::default(),
                provider_id: provider_id.clone(),
                power: if shut_down { Power::Stopped } else { Power::Unknown },
                ephemeral_root: None,
                evicted: false,
                hostname: None,
                kind: None,
                detail: Some(BY_TAINT.to_owned()),
                stop_cause: None,
                changed_by: None,
            },
        };
        vm.clip();
        // Its controller may make the VM anew, and it is the machine's all the same.
        Some(MachineObservation::Vm(Box::new(Vm { id: Name::default(), provider_id, ..vm })))
    }
}

/// The detail of a VM that only its Node tells of.
const BY_TAINT: &str = "going by its Node's shutdown taint";

impl Joined<'_> {
    fn provider_id(&self) -> Option<&Name> {
        self.object.provider_id.as_ref().or_else(|| self.node?.1.provider_id.as_ref())
    }
}
