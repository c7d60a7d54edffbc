//! Reaches another cluster through a kubeconfig in a Secret.
//!
//! Whoever can write that Secret must not gain herdbook's own files, programs or identity, so only a kubeconfig that
//! holds everything inline is used.

mod connector;
mod loader;

use herdbook_actors::SecretRef;
use k8s_openapi::api::core::v1::Secret;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config};

use super::api;
pub use connector::ConnectorError;
pub(super) use connector::build_client;
pub use loader::{LoadError, load_config_file, load_default_config};

/// The key under which Cluster API and others keep a kubeconfig.
pub const DEFAULT_KEY: &str = "value";

/// A client for another cluster.
#[derive(Clone)]
pub struct Remote {
    pub client: Client,
    /// The hash of the kubeconfig, which changes when it is rotated.
    pub digest: blake3::Hash,
    /// `HOST:PORT`, any path and any TLS name, spelled the same way whatever the kubeconfig wrote.
    pub server: String,
}

/// The kubeconfig in a Secret, for [`connect`]. The error names the Secret.
pub async fn read(home: &Client, namespace: &str, secret: &SecretRef) -> Result<Vec<u8>, String> {
    let (name, key) = (&secret.name, secret.key.as_deref().unwrap_or(DEFAULT_KEY));
    let found = api::in_time(Api::<Secret>::namespaced(home.clone(), namespace).get(name)).await;
    let found = found.map_err(|error| format!("cannot read the Secret {namespace}/{name}: {}", api::cause(&error)))?;
    let value = found.data.and_then(|mut data| data.remove(key));
    value.map(|value| value.0).ok_or_else(|| format!("the Secret {namespace}/{name} has no key {key:?}"))
}

/// Reads a Secret and makes a client of it. No error quotes the kubeconfig.
pub async fn from_secret(home: &Client, namespace: &str, secret: &SecretRef) -> Result<Remote, String> {
    connect(&read(home, namespace, secret).await?).map_err(|fault| format!("{} {fault}", place(namespace, secret)))
}

/// What errors call it.
pub fn place(namespace: &str, secret: &SecretRef) -> String {
    format!("the kubeconfig in the Secret {namespace}/{}", secret.name)
}

/// Makes a client of a kubeconfig, without calling the server. The error goes on from "the kubeconfig".
pub fn connect(kubeconfig: &[u8]) -> Result<Remote, String> {
    let config = config(kubeconfig)?;
    let url = &config.cluster_url;
    let (host, port) = (url.host().unwrap_or_default().to_lowercase(), url.port_u16().unwrap_or(443));
    let named = config.tls_server_name.as_ref().map(|name| format!(" as {name}")).unwrap_or_default();
    let server = format!("{host}:{port}{}{named}", url.path().trim_end_matches('/'));
    let client = api::client(config).map_err(|error| format!("cannot be used: {error}"))?;
    Ok(Remote { client, digest: blake3::hash(kubeconfig), server })
}

fn config(kubeconfig: &[u8]) -> Result<Config, String> {
    let parsed = loader::parse_kubeconfig(kubeconfig).map_err(|error| error.to_string())?;
    if let Some(field) = outside_reference(&parsed) {
        return Err(format!("uses {field}, which is refused: give a token or certificates inline"));
    }
    let config = Config::try_from(parsed).map_err(|error| format!("cannot be used: {error}"))?;
    match config.cluster_url.scheme_str() {
        Some("https") => Ok(config),
        _ => Err("has a server that is not https".to_owned()),
    }
}

/// The first field that would run a program, read a file or go through a proxy.
fn outside_reference(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let users = kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref()).flat_map(|cluster| {
        [("certificate-authority", cluster.certificate_authority.is_some()), ("proxy-url", cluster.proxy_url.is_some())]
    });
    users.chain(clusters).find_map(|(field, used)| used.then_some(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n"
        )
    }

    #[test]
    fn reads_an_inline_kubeconfig_as_windows_saves_it() {
        let text = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        assert_eq!(config(text.as_bytes()).unwrap().cluster_url, "https://127.0.0.1:1/");
    }

    #[test]
    fn refuses_programs_files_and_proxies() {
        let users = ["exec: {command: x}", "auth-provider: {name: x}", "tokenFile: x", "client-certificate: x"];
        let users = users.into_iter().chain(["client-key: x"]).map(|user| (user, kubeconfig("", user)));
        let clusters = ["certificate-authority: x", "proxy-url: x"].map(|cluster| (cluster, kubeconfig(cluster, "")));
        for (setting, text) in users.chain(clusters) {
            let field = setting.split(':').next().unwrap();
            assert!(config(text.as_bytes()).unwrap_err().starts_with(&format!("uses {field},")), "{field}");
        }
    }

    #[test]
    fn a_broken_kubeconfig_is_not_quoted() {
        assert_eq!(config(b"kind: Config\nusers: [{token: hunter2").unwrap_err(), "is not valid at line 2");
    }
}
