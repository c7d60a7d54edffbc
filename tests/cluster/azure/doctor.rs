//! The checks that the provider adds to `herdbook doctor`.

use super::*;

#[tokio::test]
async fn checks_name_each_fault_and_write_nothing() {
    let bench = Bench::new().await;
    bench.azure.world().add_set("Used", "Uniform", 1, json!({}));
    bench.azure.world().add_set("Managed", "Uniform", 0, json!({"tags": {"aks-managed-poolName": "x"}}));
    let repairs = json!({"properties": {"automaticRepairsPolicy": {"enabled": true}}});
    bench.azure.world().add_set("Repaired", "Uniform", 0, repairs);
    for (section, spec, expected) in [
        (standalone(), json!({}), None),
        (flexible(), json!({}), None),
        (uniform(), json!({}), None),
        (with(standalone(), json!({"resourceGroup": "typo"})), json!({}), Some("ResourceGroupNotFound")),
        (json!({"scaleSet": "typo"}), json!({}), Some("typo: it does not exist")),
        (json!({"scaleSet": "Flex"}), json!({}), Some("virtualMachine is needed")),
        (json!({"scaleSet": "Used"}), json!({}), Some("not machines of this pool (0)")),
        (json!({"scaleSet": "Managed"}), json!({}), Some("aks-managed-poolName")),
        (json!({"scaleSet": "Repaired"}), json!({}), Some("automaticRepairsPolicy")),
        (uniform(), json!({"zones": ["1"]}), Some("leave out spec.zones")),
        (uniform(), json!({"replicas": 100}), Some("singlePlacementGroup")),
    ] {
        let pool = bench.pool_with("a", section, spec);
        let checks = bench.providers.check_prerequisites(&pool.key).await.unwrap();
        let failures: Vec<_> = checks.iter().filter_map(|check| check.result.as_ref().err()).collect();
        match (expected, &failures[..]) {
            (None, []) => assert!(!checks.is_empty()),
            (Some(expected), [failure]) => assert_says(failure, expected),
            _ => panic!("expected {expected:?}, got {checks:?}"),
        }
    }
    assert!(bench.azure.writes().is_empty());
}
