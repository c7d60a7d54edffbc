use std::collections::BTreeSet;

use serde_json::json;

use super::super::model::{Resource, ScaleSet};
use super::*;

/// The replies that cloud-provider-azure recorded from Azure, which are not part of the repository.
#[test]
#[ignore = "needs the recorded replies in $HERDBOOK_TEST_DATA/azure/recorded"]
fn real_replies_are_understood() {
    let data_directory = std::env::var_os("HERDBOOK_TEST_DATA").expect("HERDBOOK_TEST_DATA is not set");
    let directory = std::path::Path::new(&data_directory).join("azure/recorded");
    let mut seen = BTreeSet::new();
    for file in ["vm.json", "scale-set.json", "scale-set-vm.json"] {
        for exchange in serde_json::from_slice::<Vec<Value>>(&std::fs::read(directory.join(file)).unwrap()).unwrap() {
            let Value::Object(headers) = &exchange["response"]["headers"] else { panic!("no headers") };
            let header = |(name, values): (&String, &Value)| {
                (name.parse().unwrap(), values[0].as_str().unwrap().parse().unwrap())
            };
            let body = &exchange["response"]["body"];
            let status = exchange["response"]["status"].as_u64().unwrap() as u16;
            let reply = Reply { status, headers: headers.iter().map(header).collect(), body: body.to_string().into() };
            seen.extend(understand(&reply, body));
        }
    }
    let expected = "400, 404 absent, 412 stale, Running, Succeeded, instance 0, operation, vm testResource, vmss Some(1) Some(false)";
    assert_eq!(seen.into_iter().collect::<Vec<_>>().join(", "), expected);
}

fn understand(reply: &Reply, body: &Value) -> Vec<String> {
    let Outcome { status: progress, error } = reply.json().unwrap_or_default();
    let mut facts: Vec<String> = progress.into_iter().collect();
    facts.extend(reply.operation().map(|_| "operation".into()));
    if let Some(fault) = error {
        let error = Error::Answered { status: reply.status, fault, retry_after: None };
        let meaning = [(error.is_absent(), " absent"), (error.is_stale(), " stale")].into_iter().find(|(is, _)| *is);
        facts.push(format!("{}{}", reply.status, meaning.unwrap_or_default().1));
    }
    if body["statuses"].is_array() {
        let vm = Resource::deserialize(json!({"id": "a", "properties": {"instanceView": body}})).unwrap();
        facts.push(format!("{:?}", vm.standing().power));
    }
    for resource in body["value"].as_array().map_or(std::slice::from_ref(body), Vec::as_slice) {
        facts.extend(match resource["type"].as_str().map(|kind| kind.trim_start_matches("Microsoft.Compute/")) {
            Some("virtualMachineScaleSets") => {
                let set = ScaleSet::deserialize(resource).unwrap();
                Some(format!("{} {:?} {:?}", set.kind().name(), set.sku.capacity, set.properties.overprovision))
            }
            Some(kind) => {
                let vm = Resource::deserialize(resource).unwrap();
                assert!(
                    vm.etag.is_some()
                        && vm.properties.os_profile.computer_name.is_some()
                        && vm.properties.vm_id.len() == 36
                );
                Some(format!("{} {}", if kind == "virtualMachines" { vm.kind().name() } else { "instance" }, vm.name()))
            }
            None => None,
        });
    }
    facts
}

#[tokio::test(start_paused = true)]
async fn calls_beyond_a_burst_keep_to_the_rate() {
    let (pacer, start) = (Pacer::new(20, 10), Instant::now());
    futures::future::join_all((0..20).map(|_| pacer.turn())).await;
    assert_eq!(start.elapsed(), Duration::ZERO);
    futures::future::join_all((0..30).map(|_| pacer.turn())).await;
    assert_eq!(start.elapsed(), Duration::from_secs(3));
}
