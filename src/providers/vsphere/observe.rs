//! The power of every VM in a vCenter, whoever owns it, for `record`. A read-only account is enough.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use herdbook_actors::recorded::{Api, Object, Report, Source};
use herdbook_actors::{Power, Vm};

use super::seen::{self, Seen};
use super::stops::Stop;
use super::vim::{Account, Collector, Query, Ref, Result, Session, Trust};
use super::{section, stops};
use crate::pem::Pem;

const RETRY: Duration = Duration::from_secs(10);
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// Of more VMs than this that stop together, nobody is named.
const MOST_STOPS_LOOKED_UP: usize = 20;

#[derive(clap::Args)]
#[group(id = "vsphere-observer")]
pub struct ObserverFlags {
    /// Record power states from this vCenter, as VSPHERE_USERNAME with VSPHERE_PASSWORD
    #[arg(long, value_name = "URL")]
    vsphere_server: Option<String>,
    /// PEM certificates to trust for vCenter, instead of the system's
    #[arg(long, value_name = "FILE", requires = "vsphere_server")]
    vsphere_ca_file: Option<PathBuf>,
    /// The SHA-256 or SHA-1 of vCenter's certificate
    #[arg(long, value_name = "HEX", requires = "vsphere_server", conflicts_with = "vsphere_ca_file")]
    vsphere_thumbprint: Option<String>,
}

pub struct Observer {
    session: Session,
    /// With the version to go on from.
    open: Option<(Collector, String)>,
    vms: BTreeMap<Ref, Vm>,
    lost: Option<String>,
}

fn source() -> Source {
    Source::new(Api::Provider, "vsphere")
}

/// Without `extraConfig`, which holds user data.
fn query() -> Query<'static> {
    Query { paths: seen::QUERY.paths.strip_suffix(&[seen::EXTRA_CONFIG]).expect("it is the last"), ..seen::QUERY }
}

impl Observer {
    /// `None` if no server is given. It calls nothing.
    pub fn new(flags: &ObserverFlags) -> std::result::Result<Option<Observer>, String> {
        let Some(server) = &flags.vsphere_server else { return Ok(None) };
        let variable = |name| std::env::var(name).map_err(|_| format!("--vsphere-server needs the variable {name}"));
        let trust = match (&flags.vsphere_ca_file, &flags.vsphere_thumbprint) {
            (Some(path), _) => {
                Trust::Authorities(Pem::open(path).and_then(|pem| pem.certificates()).map_err(|error| error.0)?)
            }
            (None, Some(thumbprint)) => Trust::thumbprint(thumbprint).map_err(|fault| format!("--vsphere-{fault}"))?,
            (None, None) => Trust::System,
        };
        let url = section::url(server).map_err(|fault| format!("--vsphere-{fault}"))?;
        let (username, password) = (variable("VSPHERE_USERNAME")?, variable("VSPHERE_PASSWORD")?.into());
        let session = Session::new(Account { url, trust, username, password });
        let session = session.map_err(|error| format!("cannot set up TLS for vCenter: {error:#}"))?;
        Ok(Some(Observer { session, open: None, vms: BTreeMap::new(), lost: None }))
    }

    pub fn observe(self) -> impl Stream<Item = Report> + Send {
        let batches = stream::unfold(self, |mut observer| async { Some((observer.next().await, observer)) });
        batches.flat_map(stream::iter)
    }

    async fn next(&mut self) -> Vec<Report> {
        if self.lost.is_some() {
            tokio::time::sleep(RETRY).await;
        }
        let result = self.step().await;
        let lapsed = result.as_ref().is_err_and(Collector::has_lapsed);
        if let Some((collector, _)) = self.open.take_if(|_| result.is_err()).filter(|_| !lapsed) {
            collector.close(&self.session).await;
        }
        match result.map_err(|error| error.to_string()) {
            Ok(reports) => {
                self.lost = None;
                reports
            }
            Err(cause) if self.lost.replace(cause.clone()).as_ref() == Some(&cause) => Vec::new(),
            Err(cause) => vec![Report::Lost(source(), cause)],
        }
    }

    async fn step(&mut self) -> Result<Vec<Report>> {
        let (first, session) = (self.open.is_none(), &self.session);
        let (collector, version) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((Collector::open(session, &query()).await?, String::new())),
        };
        let updates =
            if first { collector.list(session).await } else { collector.wait(session, version.clone()).await }?;
        *version = updates.version;
        let present: Vec<Ref> = updates.objects.iter().filter(|(_, there)| **there).map(|(vm, _)| vm.clone()).collect();
        let gone = self.vms.extract_if(.., |vm, _| updates.objects.get(vm).map_or(first, |there| !there));
        let mut reports: Vec<Report> = gone.map(|(_, vm)| Report::Deleted(Object::vm(vm))).collect();
        let vcenter = session.login().await?.instance.clone();
        let objects = if present.is_empty() { Vec::new() } else { session.read_all(&present, &query()).await? };
        for object in &objects {
            let known = self.vms.get(&object.reference);
            let mut vm = match (Seen::new(&vcenter, object), known) {
                (Ok(seen), _) => seen.vm(),
                (Err(cause), Some(known)) => seen::mark_unreadable(known.clone(), cause),
                (Err(_), None) => continue,
            };
            if let Some(known) = known.filter(|_| vm.power == Power::Stopped) {
                let previous = (known.power == Power::Stopped).then(|| Stop::from_previous(known));
                let is_unchanged = previous.is_some() && known.detail == vm.detail;
                let found = match is_unchanged || objects.len() > MOST_STOPS_LOOKED_UP {
                    true => None,
                    false => stops::find_stop_event(session, &object.reference, STOP_PATIENCE).await,
                };
                if let Some(stop) = found.or(previous) {
                    stop.apply_to(&mut vm);
                }
            }
            self.vms.insert(object.reference.clone(), vm.clone());
            reports.push(Report::Applied(Object::vm(vm)));
        }
        Ok(if first {
            vec![Report::Listed(source(), self.vms.values().cloned().map(Object::vm).collect())]
        } else {
            reports
        })
    }
}
