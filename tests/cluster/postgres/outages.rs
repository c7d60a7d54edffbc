//! A database that is away, or has gone back in time.

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::*;

/// The first replica leads, and the second has not been started.
async fn one_machine() -> (Lab, KubeVirt, Postgres, [Herdbook; 2]) {
    let (lab, postgres) = tokio::join!(Lab::new(), Postgres::start());
    let kubevirt = KubeVirt::start(&lab).await;
    let (mut leader, standby) = (replica(&lab, &postgres.url()).await, replica(&lab, &postgres.url()).await);
    leader.restart().await;
    lab.pool("workers", json!({"replicas": 1})).await;
    lab.pool_ready("workers", 1).await;
    (lab, kubevirt, postgres, [leader, standby])
}

#[tokio::test]
async fn an_outage_is_sat_out_and_a_step_back_in_time_is_a_gap() {
    let (lab, kubevirt, mut postgres, [leader, mut standby]) = one_machine().await;
    let autoscaler = format!("127.0.0.1:{}", free_port());
    standby.flags = vec!["--autoscaler-listen".to_owned(), autoscaler.clone()];
    standby.restart().await;
    assert!(leads(&leader).await && !leads(&standby).await);
    assert_eq!(TcpStream::connect(autoscaler).await.unwrap().read(&mut [0]).await.unwrap(), 0);

    postgres.crash();
    postgres.save().await;
    lab.pool("workers", json!({"replicas": 3})).await;
    for replica in [&leader, &standby] {
        let says = async |path, text| replica.get(path).await.unwrap().text().await.unwrap().contains(text);
        eventually("it says why it is not ready", async || says("/readyz", "cannot use PostgreSQL").await).await;
        assert!(says("/metrics", "herdbook_postgres_up 0").await && replica.log().contains("cannot use PostgreSQL"));
    }
    throughout(2, "no VM is made", async || kubevirt.created().len() == 1).await;
    assert!(standby.read(&["status"]).await.contains("workers"));
    postgres.resume().await;
    lab.pool_ready("workers", 3).await;
    let before = shared_history(&[&leader, &standby]).await;
    assert_eq!(gaps(&before), [""; 0]);

    postgres.crash();
    postgres.go_back();
    postgres.resume().await;
    lab.pool_says("workers", "went back in time").await;
    lab.pool("workers", json!({"replicas": 4})).await;
    lab.pool_ready("workers", 4).await;
    let after = shared_history(&[&leader, &standby]).await;
    assert_eq!(after.head_at(before.head().seq).unwrap(), before.head());
    assert_eq!((gaps(&after).len(), kubevirt.created().len()), (1, 4));
    assert!(after.head().epoch > before.head().epoch);
}

#[tokio::test]
async fn records_that_only_an_absent_replica_has_are_a_gap_and_are_set_aside() {
    let (lab, kubevirt, mut postgres, [mut old, mut new]) = one_machine().await;
    postgres.crash();
    postgres.save().await;
    postgres.resume().await;
    lab.pool("workers", json!({"replicas": 2})).await;
    lab.pool_ready("workers", 2).await;
    old.process().signal("TERM");
    assert_eq!(old.ended().await.code(), Some(0));
    let lost = Reader::open(&old.journal).unwrap().head();

    postgres.crash();
    postgres.go_back();
    postgres.resume().await;
    new.restart().await;
    lab.pool_says("workers", "another journal has reached").await;
    lab.pool("workers", json!({"replicas": 3})).await;
    lab.pool_ready("workers", 3).await;
    assert_eq!((kubevirt.created().len(), kubevirt.deleted().len()), (3, 0));

    old.restart().await;
    assert_eq!(gaps(&shared_history(&[&old, &new]).await).len(), 1);
    let aside = std::fs::read_dir(old.journal.join("damaged")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(Reader::open(&aside).unwrap().head(), lost);
}
