//! Journals on their way into the database and out of it.

use serde_json::json;

use super::*;

#[tokio::test]
async fn a_journal_moves_in_and_back_whole_even_if_it_starts_at_a_checkpoint() {
    let (lab, postgres) = tokio::join!(Lab::new(), Postgres::start());
    let (kubevirt, mut alone) = (KubeVirt::start(&lab).await, Herdbook::start(&lab).await);
    lab.pool("workers", json!({"replicas": 2})).await;
    lab.pool_ready("workers", 2).await;
    alone.process().signal("TERM");
    alone.ended().await;

    let path = |name: &str| alone.scratch.path().join(name).display().to_string();
    let (whole, pruned, back, restored) = (path("whole.hbj"), path("pruned.hbj"), path("back.hbj"), path("restored"));
    let (journal, url, lease) = (path("journal"), postgres.url(), lease_of(&lab));
    let run = async |arguments: &[&str]| stdout_of(herdbook_command().arg("journal").args(arguments)).await;
    run(&["export", &whole, "--journal", &journal]).await;
    run(&["export", &pruned, "--journal", &journal, "--since", "@5"]).await;
    for (file, lease) in [(&whole, "elsewhere/herdbook"), (&pruned, &lease)] {
        let import = ["import", file, "--postgres", &url, "--lease", lease];
        run(&import).await;
        let again = herdbook_command().arg("journal").args(import).output().await.unwrap();
        assert!(String::from_utf8_lossy(&again.stderr).contains("never overwritten"), "{again:?}");
        let (sent, stored) =
            (Reader::open(file.as_ref()).unwrap(), stored_history(&postgres, lease, back.as_ref()).await);
        assert_eq!(stored.verify(None, |_| ()).unwrap(), sent.verify(None, |_| ()).unwrap());
        assert_eq!(stored.first() > 1, *file == pruned);
    }

    let mut replica = replica(&lab, &url).await;
    replica.restart().await;
    lab.pool("workers", json!({"replicas": 3})).await;
    lab.pool_ready("workers", 3).await;
    replica.process().signal("TERM");
    replica.ended().await;

    stored_history(&postgres, &lease, back.as_ref()).await;
    run(&["import", &back, "--journal", &restored]).await;
    alone.journal = restored.into();
    alone.restart().await;
    lab.pool("workers", json!({"replicas": 4})).await;
    lab.pool_ready("workers", 4).await;
    assert_eq!((gaps(&history(&alone).await.unwrap()), kubevirt.created().len()), (vec![], 4));
    assert!(alone.read(&["replay"]).await.contains("No difference"));
}

#[tokio::test]
async fn a_controller_that_is_given_an_empty_database_fills_it_from_its_journal() {
    let (lab, postgres) = tokio::join!(Lab::new(), Postgres::start());
    let mut herdbook = Herdbook::start(&lab).await;
    herdbook.process().signal("TERM");
    herdbook.ended().await;
    let before = Reader::open(&herdbook.journal).unwrap().head();
    assert!(before.seq > 0);

    herdbook.flags = vec!["--postgres".to_owned(), postgres.url()];
    herdbook.restart().await;
    lab.pool("workers", json!({"replicas": 0})).await;
    lab.pool_says("workers", "observedGeneration").await;
    let stored = stored_history(&postgres, &lease_of(&lab), &herdbook.scratch.path().join("stored.hbj")).await;
    assert_eq!((stored.head_at(before.seq).unwrap(), gaps(&stored)), (before, vec![]));
}

#[tokio::test]
async fn the_url_is_never_shown() {
    let secret = Postgres::PASSWORD;
    let urls = [
        String::new(),
        format!("host=127.0.0.1 password={secret}"),
        format!("postgres://user:a@{secret}@127.0.0.1/name"),
        format!("postgres://user:a?{secret}=b@127.0.0.1/name"),
        format!("postgres://user:{secret}@127.0.0.1/name?sslmode=never"),
        format!("postgres://user:{secret}@/name"),
    ];
    for url in &urls {
        let run = herdbook_command().env("HERDBOOK_POSTGRES", url).args(["run", "--journal", "-"]).output().await;
        let (status, error) = run.map(|run| (run.status.code(), String::from_utf8(run.stderr).unwrap())).unwrap();
        assert!(status == Some(2) && error.contains("PostgreSQL URL") && !error.contains(secret), "{url}: {error}");
    }
    let help = stdout_of(herdbook_command().env("HERDBOOK_POSTGRES", &urls[4]).args(["run", "--help"])).await;
    assert!(help.contains("HERDBOOK_POSTGRES") && !help.contains(secret));
}
