//! The watch streams of a real Cluster API, which are not part of the repository.

use std::path::Path;

use serde_json::Value;

use super::rig::play;

#[test]
#[ignore = "needs the recording in $HERDBOOK_TEST_DATA/cluster-api-recording"]
fn a_real_run_of_cluster_api_gets_its_true_causes() {
    let data_directory = std::env::var_os("HERDBOOK_TEST_DATA").expect("HERDBOOK_TEST_DATA is not set");
    let directory = Path::new(&data_directory).join("cluster-api-recording");
    let read = |file: &str| std::fs::read_to_string(directory.join(file)).unwrap();
    let arrival = |line: &str| {
        let [time, file, number] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let event = serde_json::from_str(read(file).lines().nth(number.parse::<usize>().unwrap() - 1).unwrap());
        (time.parse::<jiff::Timestamp>().unwrap().as_millisecond(), event.unwrap())
    };
    let events: Vec<(i64, Value)> = read("arrival.tsv").lines().map(arrival).collect();
    let mut now = events[0].0;
    let told = play(now, async |rig| {
        for (time, mut event) in events {
            rig.wait((time - std::mem::replace(&mut now, time)) as f64 / 1000.0).await;
            match event["type"] == "DELETED" {
                true => rig.delete(event["object"].take()).await,
                false => rig.apply(event["object"].take()).await,
            }
        }
    });
    let expected = [
        "46l5f ~ScaleUp ~ScaleDown",
        "6p46m ~ScaleUp Unhealthy",
        "gz7cg ~ScaleUp",
        "jpkns ~Replacement",
        "klgq8 ~ScaleUp ~Marked",
    ];
    assert_eq!(told.reasons(), expected.map(|line| format!("workers-jk8bg-{line}")));
    assert_eq!(told.story("gz7cg").created.text, "operator scaled MachineDeployment/workers from 0 to 4");
    assert_eq!(told.story("jpkns").replaces.as_deref(), Some("workers-jk8bg-6p46m"));
    let text = &told.story("46l5f").removed.as_ref().unwrap().text;
    assert!(text.starts_with("operator scaled MachineDeployment/workers from 4 to 3"), "{text}");
    assert!(
        text.ends_with("herdbook would have removed workers-jk8bg-jpkns, chosen because it was unhealthy"),
        "{text}"
    );
    assert_eq!(told.kinds(), ["WrongVictim"]);
    assert!(told.findings[0].text.ends_with("Cluster API counts Ready=Unknown as healthy, then goes by name"));
}
