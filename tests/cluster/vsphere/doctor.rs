//! The checks that the provider adds to `herdbook doctor`.

use super::*;

#[tokio::test]
async fn checks_name_each_missing_object() {
    let mut rig = Rig::new().await;
    rig.spec.zones = vec!["a".into(), "b".into()];
    for (edit, expected) in [
        (json!({}), None),
        (json!({"folder": "/DC0/vm/workers"}), Some(r#"the folder "/DC0/vm/workers" is not found"#)),
        (json!({"diskSize": "8Mi"}), Some("cannot shrink")),
        (json!({"zones": [{"name": "b", "datastore": "fast"}]}), Some(r#"the datastore "fast" is not found"#)),
        (json!({"zones": [{"name": "a", "networks": [{"name": "lan"}]}]}), Some(r#"the network "lan" is not found"#)),
    ] {
        rig.edit(edit);
        let checks = rig.providers.check_prerequisites(&rig.pool).await.unwrap();
        let failures: Vec<_> = checks.iter().filter_map(|check| check.result.as_ref().err()).collect();
        assert_eq!((checks.len(), failures.len()), (4, expected.iter().len()), "{checks:?}");
        assert!(expected.is_none_or(|expected| failures[0].contains(expected)), "{checks:?}");
    }
}

#[tokio::test]
async fn doctor_fails_and_names_a_missing_template() {
    let lab = Lab::new().await;
    let (vcenter, herdbook) = tokio::join!(Vcenter::start(&lab), Herdbook::start(&lab));
    let provider = vcenter.provider(json!({"template": "/DC0/vm/ubuntu"}));
    lab.pool("workers", json!({"replicas": 0, "provider": provider})).await;
    let output = herdbook.command().args(["doctor", "-n", &lab.namespace]).output().await.unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let is_expected =
        |line: &str| line.starts_with("FAIL") && line.contains(r#"template "/DC0/vm/ubuntu" is not found"#);
    assert!(output.status.code() == Some(1) && text.lines().any(is_expected), "{text}");
}
