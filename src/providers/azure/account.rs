//! What all the pools with one credential share: a login, and what has been read with it.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::arm::{Arm, List, Only, Operation};
use super::error::{Result, found};
use super::flags::Flags;
use super::login::Credential;
use super::model::{Resource, ScaleSet};
use super::shared::{Read, Reads};
use super::site::Site;

pub struct Account {
    pub arm: Arm,
    poll_interval: Duration,
    lists: Reads<List<Resource>>,
    sets: Reads<Option<ScaleSet>>,
}

impl Account {
    pub fn new(flags: &Flags, credential: Credential) -> Result<Account> {
        let arm = Arm::new(flags, credential)?;
        Ok(Account { arm, poll_interval: flags.poll_interval, lists: Reads::default(), sets: Reads::default() })
    }

    /// So many poll intervals.
    pub fn polls(&self, count: u32) -> Duration {
        self.poll_interval * count
    }

    /// How long a site's list of power states serves.
    pub fn lifetime(&self, site: &Site, states: &List<Resource>) -> Duration {
        lifetime(self.poll_interval, site, states.pages)
    }

    /// A list, which is empty if its group or set does not exist.
    pub async fn list(
        &self,
        path: &str,
        max_age: impl Fn(&List<Resource>) -> Duration,
    ) -> Result<Read<List<Resource>>> {
        let read = async { Ok(found(self.arm.list(path).await)?.unwrap_or(List { items: Vec::new(), pages: 1 })) };
        self.lists.get(path, max_age, read).await
    }

    pub async fn forget_list(&self, path: &str) {
        self.lists.replace(path, None).await;
    }

    /// One VM or instance with its power state, past every cache.
    pub async fn vm(&self, site: &Site, name: &str) -> Result<Option<Resource>> {
        found(self.arm.get(&format!("{}?$expand=instanceView", site.vm(name)?)).await)
    }

    /// Compute allows 12 reads of one set a minute, so callers of one moment share theirs.
    pub async fn set(&self, site: &Site, max_age: Duration) -> Result<Option<ScaleSet>> {
        let path = site.path();
        let read = self.sets.get(&path, |_| max_age, async { found(self.arm.get(&path).await) }).await?;
        Ok(Option::clone(&read.value))
    }

    /// Changes a set, if it still is as it was read.
    pub async fn change_set(&self, site: &Site, set: &ScaleSet, change: &Value) -> Result<Option<Operation>> {
        let path = site.path();
        let reply = self.arm.write(Method::PATCH, &path, Only::IfUnchanged(&set.etag), Some(change)).await;
        self.sets.replace(&path, reply.as_ref().ok().and_then(|reply| reply.json().ok()).map(Some)).await;
        Ok(reply?.operation())
    }

    /// Detaches the disks that are not the VM's own and would be destroyed with it.
    pub async fn save_disks(&self, site: &Site, vm: &Resource) -> Result<()> {
        let disks: Vec<Value> =
            vm.endangered_disks(site.set.is_some()).into_iter().map(|id| json!({"diskId": id})).collect();
        if disks.is_empty() {
            return Ok(());
        }
        let path = format!("{}/attachDetachDataDisks", site.vm(vm.name())?);
        let reply =
            self.arm.write(Method::POST, &path, Only::Always, Some(&json!({"dataDisksToDetach": disks}))).await?;
        self.arm.finish(reply.operation()).await
    }
}

/// Compute allows a subscription 300 pages of VMs a minute, and this takes at most 25. The instances of a set count
/// only among the 1,500 reads a minute of any kind.
fn lifetime(interval: Duration, site: &Site, pages: u32) -> Duration {
    let per_page = if site.set.is_some() { interval / 20 } else { interval * 24 / 100 };
    interval.max(per_page * pages)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn five_pages_are_read_within_15_seconds_on_under_a_tenth_of_the_budget() {
        let lifetime = |pages| lifetime(Flags::default().poll_interval, &Site::parse("s/g").unwrap(), pages);
        assert!(lifetime(5) < Duration::from_secs(15));
        for pages in [1, 4, 5, 50] {
            assert!(f64::from(pages) * 60.0 / lifetime(pages).as_secs_f64() < 300.0 / 10.0, "{pages}");
        }
    }
}
