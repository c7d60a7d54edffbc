//! The checks of `herdbook doctor`: what a create resolves before it clones.

use super::devices;
use super::placement::{FOLDER, Placement, TEMPLATE};
use super::section::Section;
use super::vim::{Error, Result, Session};
use crate::providers::{Check, Pool};

pub async fn check_prerequisites(session: &Session, pool: &Pool, section: &Section) -> Vec<Check> {
    let mut checks = vec![
        Check::new(format!("template {}", section.template), &check_template(session, section).await),
        Check::new(format!("folder {}", section.folder), &FOLDER.at(session, &section.folder).await),
    ];
    let zones = pool.spec.zones.iter().map(|zone| Some(zone.as_str()));
    for zone in zones.chain(pool.spec.zones.is_empty().then_some(None)) {
        let suffix = zone.map(|zone| format!(" of the zone {zone}")).unwrap_or_default();
        let placement = Placement::find(session, section, zone).await;
        checks.push(Check::new(format!("resource pool, datastore and networks{suffix}"), &placement));
    }
    checks
}

async fn check_template(session: &Session, section: &Section) -> Result<()> {
    let template = session.read(&TEMPLATE.at(session, &section.template).await?, &[devices::PATH]).await?;
    let growth = section.disk_kib().and_then(|kib| devices::grow_first_disk(template.items(devices::PATH), kib));
    growth.map(drop).map_err(Error::Refused)
}
