//! The body that creates one VM, made from the pool's `virtualMachine`.

use base64::prelude::*;
use herdbook_actors::Tags;
use serde_json::{Value, json};

use super::disks::{DISKS_TAG, IMAGE_DISKS};
use super::error::{Error, Result};
use super::model::{TAG_PREFIX, azure_tags, is_attached};
use super::section::Section;
use super::site::Site;
use crate::providers::UserData;

const MAX_CUSTOM_DATA: usize = 65_535;

pub fn custom_data(data: Option<UserData>) -> Result<Option<String>> {
    match data.as_ref().map(UserData::expose) {
        Some(data) if data.len() > MAX_CUSTOM_DATA => {
            Err(Error::Refused(format!("the user data has {} bytes, and Azure takes {MAX_CUSTOM_DATA}", data.len())))
        }
        data => Ok(data.map(|data| BASE64_STANDARD.encode(data))),
    }
}

/// Compute makes the NICs and disks within this one call, and deletes them with the VM. So nothing is left behind
/// wherever a create fails or herdbook is killed.
pub fn vm(section: &Section, site: &Site, tags: &Tags) -> Result<Value> {
    let name = &*tags.machine.name;
    let mut body = read_template(section)?;

    let properties = &mut body["properties"];
    for nic in items(properties, "/networkProfile/networkInterfaceConfigurations") {
        own(nic, name, json!({"properties": {"deleteOption": "Delete"}}));
        for ip in items(nic, "/properties/ipConfigurations") {
            if let Some(public) = ip.pointer_mut("/properties/publicIPAddressConfiguration") {
                own(public, name, json!({"properties": {"deleteOption": "Delete"}}));
            }
        }
    }
    let mut own_disks = vec![IMAGE_DISKS.to_owned()];
    for disk in items(properties, "/storageProfile/dataDisks").filter(|disk| disk.is_object()) {
        if is_attached(disk) {
            disk["deleteOption"] = "Detach".into();
        } else {
            let option = disk.get("deleteOption").cloned().unwrap_or("Delete".into());
            own(disk, name, json!({"deleteOption": option}));
            let lun = disk["lun"].as_u64().or_else(|| disk["lun"].as_str()?.trim().parse().ok());
            own_disks.extend(lun.map(|lun| lun.to_string()));
        }
    }
    if let Some(disk) = properties.pointer_mut("/storageProfile/osDisk") {
        own(disk, name, json!({}));
    }
    let network_version = properties["networkProfile"].get("networkApiVersion").cloned();

    let mut fixed = json!({
        "id": null,
        "name": null,
        "location": section.location,
        "tags": azure_tags(tags).collect::<Value>(),
        "properties": {
            "osProfile": {"computerName": name},
            "storageProfile": {"osDisk": {"createOption": "FromImage", "deleteOption": "Delete"}},
            "networkProfile": {"networkApiVersion": network_version.unwrap_or("2020-11-01".into())},
        },
    });
    fixed["tags"][DISKS_TAG] = own_disks.join(",").into();
    if let Some(zone) = &tags.machine.zone {
        fixed["zones"] = json!([section.zone(zone)]);
    }
    if site.set.is_some() {
        fixed["properties"]["virtualMachineScaleSet"] = json!({"id": site.path()});
    }
    json_patch::merge(&mut body, &fixed);
    Ok(body)
}

/// Returns the pool's `virtualMachine`, if it can serve many VMs.
pub fn read_template(section: &Section) -> Result<Value> {
    let Some(template) = section.virtual_machine.clone() else {
        return Err(fault("is needed to make a standalone VM or a member of a Flexible scale set"));
    };
    let body = Value::from(template);
    check(&body).map(|()| body)
}

fn check(body: &Value) -> Result<()> {
    let properties = &body["properties"];
    let listed = |field| properties["networkProfile"][field].as_array().is_some_and(|nics| !nics.is_empty());
    let mut tags = body["tags"].as_object().into_iter().flatten();
    Err(fault(if !properties.is_object() {
        "has no `properties`: it is the whole Resource Manager body of a VM"
    } else if listed("networkInterfaces") || !listed("networkInterfaceConfigurations") {
        "needs properties.networkProfile.networkInterfaceConfigurations and no networkInterfaces, so that each VM gets its own NIC"
    } else if is_attached(&properties["storageProfile"]["osDisk"]) {
        "attaches an OS disk, which only one VM can have: give an imageReference"
    } else if !properties["virtualMachineScaleSet"].is_null() {
        "has properties.virtualMachineScaleSet: name the set in scaleSet"
    } else if tags.any(|(name, _)| name.to_lowercase().starts_with(TAG_PREFIX)) {
        "has a tag that starts with herdbook-, and those are herdbook's own"
    } else {
        return Ok(());
    }))
}

fn fault(text: &str) -> Error {
    Error::Refused(format!("spec.provider.azure.virtualMachine {text}"))
}

fn items<'a>(value: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Makes a part of the template this VM's own. Its name must be unique in the resource group.
fn own(part: &mut Value, vm: &str, settings: Value) {
    json_patch::merge(part, &settings);
    if let Some(Value::String(name)) = part.get_mut("name") {
        *name = format!("{vm}-{name}");
    }
}

#[cfg(test)]
mod tests {
    use herdbook_actors::{Identity, PoolKey};

    use super::*;

    fn made(more: Value) -> Result<Value> {
        let public = json!({"publicIPAddressConfiguration": {"name": "ip"}});
        let nic = json!({"name": "nic", "properties": {"ipConfigurations": [{"name": "a", "properties": public}]}});
        let mut template = json!({"properties": {"networkProfile": {"networkInterfaceConfigurations": [nic]}}});
        json_patch::merge(&mut template, &more);
        let section =
            json!({"subscriptionId": "s", "resourceGroup": "g", "location": "west", "virtualMachine": template});
        let machine = Identity { name: "m".into(), zone: Some("west-2".into()), ..Identity::default() };
        let tags = Tags { installation: "one".into(), pool: PoolKey::new("a", "b"), machine };
        vm(&serde_json::from_value(section).unwrap(), &Site::parse("s/g").unwrap(), &tags)
    }

    #[test]
    fn quoted_lun_is_listed_in_the_disks_tag() {
        let disks = json!([{"lun": 0, "createOption": "Empty"}, {"lun": "1", "createOption": "FromImage"}]);
        let body = made(json!({"properties": {"storageProfile": {"dataDisks": disks}}})).unwrap();
        assert_eq!(body["tags"][DISKS_TAG], "image,0,1");
    }

    #[test]
    fn what_is_made_with_a_vm_goes_with_it_and_nothing_else() {
        let disks = json!([
            {"name": "scratch", "createOption": "Empty"},
            {"name": "kept", "createOption": "Empty", "deleteOption": "Detach"},
            {"name": "shared", "createOption": "Attach", "deleteOption": "Delete"},
        ]);
        let storage = json!({"osDisk": {"name": "os", "deleteOption": "Detach"}, "dataDisks": disks});
        let body = made(json!({"properties": {"storageProfile": storage}})).unwrap();
        let storage = json!({
            "osDisk": {"name": "m-os", "createOption": "FromImage", "deleteOption": "Delete"},
            "dataDisks": [
                {"name": "m-scratch", "createOption": "Empty", "deleteOption": "Delete"},
                {"name": "m-kept", "createOption": "Empty", "deleteOption": "Detach"},
                {"name": "shared", "createOption": "Attach", "deleteOption": "Detach"},
            ],
        });
        assert_eq!(body["properties"]["storageProfile"], storage);
        let nic = &body["properties"]["networkProfile"]["networkInterfaceConfigurations"][0]["properties"];
        assert_eq!(nic["deleteOption"], "Delete");
        assert_eq!(
            nic["ipConfigurations"][0]["properties"]["publicIPAddressConfiguration"],
            json!({"name": "m-ip", "properties": {"deleteOption": "Delete"}})
        );
        assert_eq!(body["zones"], json!(["2"]));
    }

    #[test]
    fn a_template_that_cannot_serve_many_vms_is_refused() {
        for (more, hint) in [
            (json!({"properties": 1}), "no `properties`"),
            (json!({"properties": {"networkProfile": []}}), "own NIC"),
            (json!({"properties": {"networkProfile": {"networkInterfaces": [{"id": "a"}]}}}), "own NIC"),
            (json!({"properties": {"storageProfile": {"osDisk": {"createOption": "attach"}}}}), "OS disk"),
            (json!({"properties": {"virtualMachineScaleSet": {}}}), "scaleSet"),
            (json!({"tags": {"Herdbook-Pool": "a"}}), "tag"),
        ] {
            assert!(made(more).unwrap_err().to_string().contains(hint), "{hint}");
        }
    }

    #[test]
    fn parts_of_the_wrong_type_are_left_for_azure_to_refuse() {
        let odd =
            json!({"tags": 1, "properties": {"osProfile": [], "storageProfile": {"osDisk": 1, "dataDisks": [1]}}});
        assert_eq!(made(odd).unwrap()["properties"]["storageProfile"]["dataDisks"], json!([1]));
    }
}
