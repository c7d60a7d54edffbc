//! What a controller owns, watches and may use. `doctor` takes the same flags.

use std::collections::BTreeSet;

use herdbook_actors::{Inbox, Name};
use kube::Client;

use crate::cluster::preflight;
use crate::providers::{self, ProviderFlags, Providers};

#[derive(clap::Args)]
pub struct Reach {
    /// The owner's name on every VM and Node [default: the UID of the namespace kube-system]
    #[arg(long, value_name = "NAME", value_parser = label_value, env = "HERDBOOK_INSTALLATION")]
    pub installation: Option<String>,
    /// Watch only the pools of this namespace; may be repeated [default: all]
    #[arg(long = "namespace", short = 'n', value_name = "NAME", value_delimiter = ',', value_parser = dns_label)]
    #[arg(env = "HERDBOOK_NAMESPACES")]
    pub namespaces: Vec<String>,
    /// Let this namespace's pools use herdbook's own rights and identity; may be repeated [default: herdbook's own]
    #[arg(long = "trusted-namespace", value_name = "NAME", value_delimiter = ',', value_parser = dns_label)]
    #[arg(env = "HERDBOOK_TRUSTED_NAMESPACES")]
    pub trusted_namespaces: Vec<String>,
    /// The Lease, in herdbook's own namespace, under which one controller acts at a time
    #[arg(long, value_name = "NAME", default_value = "herdbook", value_parser = dns_label, env = "HERDBOOK_LEASE")]
    pub lease: String,
    #[command(flatten)]
    pub providers: ProviderFlags,
}

impl Reach {
    pub async fn installation(&self, home: &Client) -> anyhow::Result<Name> {
        match &self.installation {
            Some(given) => Ok(given.as_str().into()),
            None => preflight::default_installation(home).await.map(Name::from),
        }
    }

    pub fn trusted(&self, home: &Client) -> BTreeSet<String> {
        let own = self.trusted_namespaces.is_empty().then(|| home.default_namespace().to_owned());
        self.trusted_namespaces.iter().cloned().chain(own).collect()
    }

    pub fn providers(&self, home: &Client, installation: &Name, inbox: Inbox) -> Providers {
        Providers::new(providers::Setup {
            client: home.clone(),
            inbox,
            installation: installation.clone(),
            trusted_namespaces: self.trusted(home),
            flags: self.providers.clone(),
        })
    }
}

/// Checks the name of a namespace or Lease.
pub fn dns_label(text: &str) -> Result<String, &'static str> {
    let plain = text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    label_value(text).ok().filter(|_| plain).ok_or("must be up to 63 lower-case letters, digits and inner dashes")
}

fn label_value(text: &str) -> Result<String, &'static str> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let valid = plain && (1..=63).contains(&text.len()) && text.trim_matches(['-', '_', '.']) == text;
    valid.then(|| text.to_owned()).ok_or("must be up to 63 letters and digits, with - _ or . between them")
}
