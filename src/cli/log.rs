//! The flags with which `journal import` and `export` name a log in PostgreSQL.

use std::path::Path;

use anyhow::Context;
use herdbook_journal::Reader;

use super::BadInput;
use crate::controller::dns_label;
use crate::postgres::{Database, VARIABLE, transfer};

#[derive(clap::Args)]
pub struct LogFlags {
    /// Use the log in this database. Without a URL, it is taken from HERDBOOK_POSTGRES
    #[arg(long, value_name = "URL", conflicts_with = "journal")]
    postgres: Option<Option<String>>,
    /// The Lease of the controllers whose log it is
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "herdbook/herdbook", value_parser = lease, requires = "postgres")]
    lease: String,
}

fn lease(text: &str) -> Result<String, &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("must be NAMESPACE/NAME")?;
    dns_label(namespace).and(dns_label(name)).map(|_| text.to_owned())
}

impl LogFlags {
    pub fn is_given(&self) -> bool {
        self.postgres.is_some()
    }

    fn database(&self) -> Result<Database, BadInput> {
        let url = self.postgres.clone().flatten().or_else(|| std::env::var(VARIABLE).ok());
        Database::parse(&url.ok_or_else(|| BadInput(format!("give --postgres a URL, or set {VARIABLE}")))?)
    }

    /// Says where it went.
    pub fn upload(&self, reader: &Reader) -> anyhow::Result<String> {
        block_on(transfer::upload(&self.database()?, &self.lease, reader))?;
        Ok(format!("PostgreSQL, under the Lease {}", self.lease))
    }

    pub fn download(&self, installation: Option<&str>, directory: &Path) -> anyhow::Result<()> {
        block_on(transfer::download(&self.database()?, &self.lease, installation, directory))
    }
}

fn block_on(transfer: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    super::runtime()?.block_on(transfer).context("PostgreSQL")
}
