//! User data, with its `@HERDBOOK_…@` placeholders filled in.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use herdbook_actors::{PoolSpec, Taint};
use regex::bytes::{Captures, Regex};
use secrecy::{ExposeSecret, SecretSlice};

use super::{Order, Pool};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("@HERDBOOK_([A-Z0-9_]{1,40})@").expect("the pattern is valid"));
const PLACEHOLDERS: [&str; 8] = ["NAME", "PROVIDER_ID", "ZONE", "TOKEN", "POOL", "NAMESPACE", "LABELS", "TAINTS"];

/// Each is of the first network interface, or with the suffix `_N` of the interface at index N.
const INTERFACE_PLACEHOLDERS: [&str; 4] = ["ADDRESS", "PREFIX", "GATEWAY", "MAC"];

type Values = BTreeMap<String, String>;

/// The values of one network interface's placeholders.
pub(super) struct InterfaceValues {
    /// The static address and its prefix length. Unset with DHCP.
    pub address: Option<(Ipv4Addr, u32)>,
    pub gateway: Option<Ipv4Addr>,
    pub mac: String,
}

/// What a VM boots with. It usually holds a secret.
pub struct UserData(SecretSlice<u8>);

impl UserData {
    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret()
    }

    /// Ignition's data is JSON, and cloud-init's never is.
    pub fn is_ignition(&self) -> bool {
        self.expose().trim_ascii_start().starts_with(b"{")
    }
}

pub(super) async fn for_machine(
    order: &Order<'_>,
    provider_id: &str,
    interfaces: &[InterfaceValues],
) -> Result<Option<UserData>, String> {
    // User data that is refused must cost no token.
    let Some((text, mut values)) = checked(order, provider_id, interfaces).await? else { return Ok(None) };
    if let Some(tokens) = order.tokens.as_ref().filter(|_| values.contains_key("TOKEN")) {
        values.insert("TOKEN".into(), tokens.issue(order.pool, &order.vm.tags.machine.name).await?);
    }
    fill(&text, &values).map(Some)
}

/// A machine's user data, and values that fit it. The token is left empty.
pub(super) async fn checked(
    order: &Order<'_>,
    provider_id: &str,
    interfaces: &[InterfaceValues],
) -> Result<Option<(Vec<u8>, Values)>, String> {
    let Some(text) = read(order.pool).await? else { return Ok(None) };
    let machine = &order.vm.tags.machine;
    let mut values = pool_values(order.pool);
    values.insert("NAME".into(), machine.name.to_string());
    values.insert("PROVIDER_ID".into(), provider_id.to_owned());
    values.insert("ZONE".into(), machine.zone.as_deref().unwrap_or_default().to_owned());
    if order.tokens.is_some() && wants_tokens(&order.pool.spec) {
        values.insert("TOKEN".into(), String::new());
    }
    for (index, InterfaceValues { address, gateway, mac }) in interfaces.iter().enumerate() {
        let texts = [
            address.map(|(address, _)| address.to_string()),
            address.map(|(_, prefix)| prefix.to_string()),
            gateway.map(|gateway| gateway.to_string()),
            Some(mac.clone()),
        ];
        let suffix = if index == 0 { String::new() } else { format!("_{index}") };
        let named = INTERFACE_PLACEHOLDERS.into_iter().zip(texts);
        values.extend(named.filter_map(|(name, text)| Some((format!("{name}{suffix}"), text?))));
    }
    fill(&text, &values)?;
    Ok(Some((text, values)))
}

pub(super) async fn for_pool(pool: &Pool) -> Result<Option<UserData>, String> {
    if wants_tokens(&pool.spec) {
        return Err("bootstrap.kubeadmToken needs user data for each machine, and here all machines share one".into());
    }
    read(pool).await?.map(|text| fill(&text, &pool_values(pool))).transpose()
}

pub(super) fn wants_tokens(spec: &PoolSpec) -> bool {
    spec.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.kubeadm_token)
}

async fn read(pool: &Pool) -> Result<Option<Vec<u8>>, String> {
    let Some(source) = pool.spec.bootstrap.as_ref().and_then(|bootstrap| bootstrap.user_data_secret.as_ref()) else {
        return match wants_tokens(&pool.spec) {
            true => Err("bootstrap.kubeadmToken needs a bootstrap.userDataSecret to put the token in".to_owned()),
            false => Ok(None),
        };
    };
    let text = as_a_guest_reads(pool.secret(&source.name).await?.bytes(source.key.as_deref().unwrap_or("userdata"))?);
    text.map(Some).map_err(|fault| format!("the user data in the Secret {} {fault}", source.name))
}

/// cloud-init ignores data that starts with a byte-order mark, and no script runs whose first line ends in CRLF.
fn as_a_guest_reads(saved: &[u8]) -> Result<Vec<u8>, &'static str> {
    match str::from_utf8(saved).map(|text| text.trim_start_matches('\u{feff}')) {
        Ok(text) if text.trim().is_empty() => Err("is empty"),
        Ok(script) if script.starts_with("#!") => Ok(script.replace("\r\n", "\n").into()),
        Ok(text) => Ok(text.into()),
        Err(_) if matches!(saved, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => Err("is UTF-16; save it as UTF-8"),
        Err(_) => Ok(saved.into()),
    }
}

fn pool_values(pool: &Pool) -> Values {
    let node = &pool.spec.node;
    let labels =
        node.labels.iter().filter(|(key, _)| kubelet_may_set(key)).map(|(key, value)| format!("{key}={value}"));
    let taint = |Taint { key, value, effect }: &Taint| match value {
        Some(value) => format!("{key}={value}:{effect:?}"),
        None => format!("{key}:{effect:?}"),
    };
    Values::from([
        ("POOL".into(), pool.key.name.to_string()),
        ("NAMESPACE".into(), pool.key.namespace.to_string()),
        ("LABELS".into(), labels.collect::<Vec<_>>().join(",")),
        ("TAINTS".into(), node.get_registration_taints().map(taint).collect::<Vec<_>>().join(",")),
    ])
}

/// A kubelet does not start with a label such as `node-role.kubernetes.io/worker`. herdbook sets those on the Node.
fn kubelet_may_set(label: &str) -> bool {
    let Some((domain, _)) = label.split_once('/') else { return true };
    let under = |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    !(under("kubernetes.io") || under("k8s.io"))
        || under("node.kubernetes.io")
        || under("kubelet.kubernetes.io")
        || matches!(label, "topology.kubernetes.io/zone" | "topology.kubernetes.io/region")
}

fn fill(text: &[u8], values: &Values) -> Result<UserData, String> {
    let name = |found: &Captures| String::from_utf8_lossy(&found[1]).into_owned();
    for name in PLACEHOLDER.captures_iter(text).map(|found| name(&found)) {
        let fault = match values.get(name.as_str()) {
            Some(value) if value.chars().all(is_inert) => continue,
            Some(value) => format!("whose value {value:?} would not be plain text in YAML or a shell"),
            None if name == "TOKEN" => "which needs bootstrap.kubeadmToken".to_owned(),
            None if PLACEHOLDERS.contains(&name.as_str()) => "but here all machines share one text".to_owned(),
            None if INTERFACE_PLACEHOLDERS.contains(&name.split('_').next().unwrap_or_default()) => {
                "which has no value: it needs an entry of spec.provider.vsphere.networks, with addresses for ADDRESS and \
                 PREFIX, and with a gateway for GATEWAY".to_owned()
            }
            None => format!("which is none of {}, {}", PLACEHOLDERS.join(", "), INTERFACE_PLACEHOLDERS.join(", ")),
        };
        return Err(format!("the user data has the placeholder @HERDBOOK_{name}@, {fault}"));
    }
    let filled = PLACEHOLDER.replace_all(text, |found: &Captures| &values[name(found).as_str()]);
    Ok(UserData(filled.into_owned().into()))
}

fn is_inert(c: char) -> bool {
    c.is_alphanumeric() || "-_./:=,()".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str, zone: &str) -> Result<String, String> {
        let values = Values::from([("POOL".into(), "workers".to_owned()), ("ZONE".into(), zone.to_owned())]);
        fill(&as_a_guest_reads(text.as_bytes())?, &values).map(|data| String::from_utf8_lossy(data.expose()).into())
    }

    #[test]
    fn fills_each_placeholder_and_leaves_the_rest() {
        let text = "me@example.com @HERDBOOK_POOL@@HERDBOOK_ZONE@ $HERDBOOK_POOL @HERDBOOK_POOL@";
        assert_eq!(filled(text, "a").unwrap(), "me@example.com workersa $HERDBOOK_POOL workers");
    }

    #[test]
    fn a_placeholder_with_no_value_is_named_and_the_text_is_not_quoted() {
        for (name, hint) in [("NAMES", "none of NAME,"), ("TOKEN", "kubeadmToken"), ("NAME", "share one")] {
            let error = filled(&format!("hunter2 @HERDBOOK_{name}@"), "a").unwrap_err();
            assert!(error.contains(&format!("@HERDBOOK_{name}@")) && error.contains(hint), "{error}");
            assert!(!error.contains("hunter2"));
        }
    }

    #[test]
    fn a_value_cannot_become_a_command() {
        for zone in ["a\nruncmd: [x]", "a; x", "$x", "a\"", "`x`"] {
            assert!(filled("@HERDBOOK_ZONE@", zone).unwrap_err().contains("plain text"), "{zone}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_still_boots() {
        assert_eq!(filled("\u{feff}#!/bin/sh\r\ntrue\r\n", "").unwrap(), "#!/bin/sh\ntrue\n");
        assert_eq!(filled("\u{feff}#cloud-config\r\n", "").unwrap(), "#cloud-config\r\n");
        assert_eq!(as_a_guest_reads(b"\x1f\x8b\r\n").unwrap(), b"\x1f\x8b\r\n");
    }

    #[test]
    fn what_no_guest_can_read_is_refused() {
        assert_eq!(as_a_guest_reads(b"\r\n"), Err("is empty"));
        assert_eq!(as_a_guest_reads(b"\xff\xfe#\0!\0"), Err("is UTF-16; save it as UTF-8"));
    }

    #[test]
    fn labels_that_would_stop_a_kubelet_are_left_out() {
        for label in ["tier", "example.com/tier", "node.kubernetes.io/a", "notkubernetes.io/a"] {
            assert!(kubelet_may_set(label), "{label}");
        }
        for label in ["node-role.kubernetes.io/worker", "kubernetes.io/role", "a.k8s.io/b"] {
            assert!(!kubelet_may_set(label), "{label}");
        }
    }
}
