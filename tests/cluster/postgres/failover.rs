//! Three replicas, whose leader or database is struck in the middle of each scale-up and repair.

use std::time::{Duration, Instant};

use herdbook_actors::machine::MachineDecision;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Stop,
    /// Its volume is lost too.
    Kill,
    Freeze,
    CutFromDatabase,
    CutFromCluster,
    DatabaseCrash,
}

struct Member {
    herdbook: Herdbook,
    to_database: Relay,
    to_cluster: Relay,
}

struct Trial {
    lab: Lab,
    kubevirt: KubeVirt,
    members: Vec<Member>,
    postgres: Postgres,
}

impl Trial {
    async fn start() -> Trial {
        let (lab, postgres) = tokio::join!(Lab::new(), Postgres::start());
        let (kubevirt, mut members) = (KubeVirt::start(&lab).await, Vec::new());
        for _ in 0..3 {
            let to_database = Relay::to(postgres.address.clone()).await;
            let mut herdbook = replica(&lab, &postgres.url_at(&to_database.address)).await;
            let to_cluster = Relay::before(&mut herdbook.account).await;
            herdbook.spawn();
            members.push(Member { herdbook, to_database, to_cluster });
        }
        Trial { lab, kubevirt, members, postgres }
    }

    async fn leader_but(&self, struck: Option<usize>) -> usize {
        eventually("a replica leads", async || {
            for (number, member) in self.members.iter().enumerate() {
                if Some(number) != struck && leads(&member.herdbook).await {
                    return Some(number);
                }
            }
            None
        })
        .await
    }

    async fn scale(&self, replicas: usize) {
        let health = json!({"unhealthyTimeout": "1s", "maxUnhealthy": "100%"});
        self.lab.pool("workers", json!({"replicas": replicas, "health": health})).await;
    }

    async fn settled(&self, replicas: usize) {
        // Where a fault took the answer to a delete, the Node stays until the node controller has noticed too.
        let silent = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
        for machine in self.kubevirt.deleted() {
            let _ = self.lab.try_patch(NODE, &format!("{machine}/status"), silent.clone()).await;
        }
        self.kubevirt.joined(replicas).await;
        self.lab.pool_ready("workers", replicas).await;
    }

    fn strike(&mut self, fault: Fault, leader: usize) {
        let Member { herdbook, to_database, to_cluster } = &mut self.members[leader];
        match fault {
            Fault::Stop => herdbook.process().signal("TERM"),
            Fault::Kill => herdbook.kill(),
            Fault::Freeze => herdbook.process().signal("STOP"),
            Fault::CutFromDatabase => to_database.lose_replies(),
            Fault::CutFromCluster => to_cluster.stall(true),
            Fault::DatabaseCrash => self.postgres.crash(),
        }
    }

    /// Brings the former leader back, and waits until it stands by.
    async fn heal(&mut self, fault: Fault, struck: usize) {
        let Member { herdbook, to_database, to_cluster } = &mut self.members[struck];
        match fault {
            Fault::Stop => {
                assert_eq!(herdbook.ended().await.code(), Some(0));
                herdbook.spawn();
            }
            Fault::Kill => {
                std::fs::remove_dir_all(&herdbook.journal).unwrap();
                herdbook.spawn();
            }
            Fault::Freeze => herdbook.process().signal("CONT"),
            Fault::CutFromDatabase => to_database.stall(false),
            Fault::CutFromCluster => to_cluster.stall(false),
            Fault::DatabaseCrash => return,
        }
        eventually("the former leader stands by", async || {
            if herdbook.process().ended().is_some() {
                // No controller starts without its cluster, so the kubelet would start it again.
                assert_eq!(fault, Fault::CutFromCluster, "the former leader has ended");
                herdbook.spawn();
            }
            herdbook.get("/readyz").await.is_ok_and(|reply| reply.status() == 200) && !leads(herdbook).await
        })
        .await;
    }
}

/// `HERDBOOK_TEST_SEED` chooses the order of the faults, their moments and the machines that fail.
#[tokio::test]
async fn no_fault_of_a_leader_or_the_database_costs_a_record_or_adds_a_vm() {
    use Fault::*;
    let seed = std::env::var("HERDBOOK_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut faults = [Stop, Kill, Freeze, CutFromDatabase, CutFromCluster, DatabaseCrash];
    faults.shuffle(&mut random);
    eprintln!("HERDBOOK_TEST_SEED={seed}: {faults:?}");
    let (mut trial, mut replicas) = (Trial::start().await, 3);
    trial.scale(replicas).await;
    trial.settled(replicas).await;

    for fault in faults {
        let (leader, vms, before) =
            (trial.leader_but(None).await, trial.kubevirt.vms(), trial.kubevirt.created().len());
        let broken = &vms[random.next_u32() as usize % vms.len()];
        trial.kubevirt.power_off(broken).await;
        // The repair falls due after a second: just before the scale-up, or just after the fault.
        tokio::time::sleep(Duration::from_millis(800 + random.next_u64() % 300)).await;
        replicas += 4;
        trial.scale(replicas).await;
        eventually("creates are under way", async || trial.kubevirt.created().len() > before).await;
        trial.strike(fault, leader);

        let struck_at = Instant::now();
        if fault == DatabaseCrash {
            trial.postgres.resume().await;
        }
        trial.leader_but((fault != DatabaseCrash).then_some(leader)).await;
        eprintln!("{fault:?}: led again after {:.1?}", struck_at.elapsed());
        eventually("the broken VM is deleted", async || trial.kubevirt.deleted_at(broken)).await;
        trial.heal(fault, leader).await;
        eventually("it is replaced", async || trial.kubevirt.created().len() >= before + 5).await;
        trial.settled(replicas).await;
        let kubevirt = &trial.kubevirt;
        assert_eq!((kubevirt.peak(), kubevirt.created().len()), (replicas, before + 5), "after {fault:?}");
    }

    let Trial { lab, kubevirt, members, postgres } = &trial;
    let all: Vec<&Herdbook> = members.iter().map(|member| &member.herdbook).collect();
    let history = shared_history(&all).await;
    let stored = stored_history(postgres, &lease_of(lab), &all[0].scratch.path().join("stored.hbj")).await;
    assert_eq!(stored.head_at(history.head().seq).unwrap(), history.head());
    assert_eq!((history.first(), gaps(&history)), (1, vec![]));
    assert!(history.head().epoch >= faults.len() as u64, "each change of leader raises the epoch");

    let records = records(&history);
    let decided = |vm: &String, is_it: fn(&MachineDecision) -> bool| {
        let mut own = records.iter().filter(|record| record.stream.ends_with(&format!("/{vm}")));
        own.any(|record| matches!(&record.body, Event::MachineDecided(decided) if is_it(&decided.decision)))
    };
    for vm in kubevirt.created() {
        assert!(decided(&vm, |decision| matches!(decision, MachineDecision::Create { .. })), "nothing made {vm}");
    }
    assert_eq!(kubevirt.deleted().len(), faults.len());
    for vm in kubevirt.deleted() {
        assert!(decided(&vm, |decision| matches!(decision, MachineDecision::Delete { .. })), "nothing deleted {vm}");
    }
    for replica in all {
        assert!(replica.read(&["replay"]).await.contains("No difference"));
        assert!(!replica.log().contains(Postgres::PASSWORD) && !replica.log().contains("built anew"));
    }
}
