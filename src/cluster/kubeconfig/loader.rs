//! Parses kubeconfigs as leniently as kubectl does. No error quotes a kubeconfig.

use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{InClusterError, Kubeconfig, KubeconfigError};
use secrecy::{ExposeSecret, SecretString};

/// Each message continues a sentence that starts with "the kubeconfig".
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("is not valid{}", line.map(|line| format!(" at line {line}")).unwrap_or_default())]
    Syntax { line: Option<u64> },
    #[error("is not UTF-8 or UTF-16 text")]
    Encoding,
    #[error("cannot be used: {0}")]
    Invalid(KubeconfigError),
    #[error("is missing or has no current-context, and there is no service account: {0}")]
    NotFound(InClusterError),
}

impl From<KubeconfigError> for LoadError {
    fn from(error: KubeconfigError) -> LoadError {
        match error {
            // The parser's own message quotes the lines around the error.
            KubeconfigError::Parse(error) => LoadError::Syntax { line: error.location().map(|at| at.line()) },
            error => LoadError::Invalid(error),
        }
    }
}

/// Loads the kubeconfig that kubectl would use. If it has no current context, uses the pod's service account.
pub fn load_default_config() -> Result<Config, LoadError> {
    let mut paths: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    paths.retain(|path| path.exists());
    let kubeconfig = merge_files(&paths)?;
    match kubeconfig.current_context {
        Some(_) => Ok(select_context(kubeconfig).try_into()?),
        None => Config::incluster().map_err(LoadError::NotFound),
    }
}

pub fn load_config_file(path: &Path) -> Result<Config, LoadError> {
    Ok(select_context(Kubeconfig::read_from(path)?).try_into()?)
}

fn merge_files(paths: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    paths.iter().try_fold(Kubeconfig::default(), |mut merged, path| {
        let mut next = Kubeconfig::read_from(path)?;
        clear_if_empty(&mut next.current_context);
        merged = merged.merge(next)?;
        Ok(merged)
    })
}

/// Parses a kubeconfig, and keeps only the cluster and the user of its current context.
pub(super) fn parse_kubeconfig(bytes: &[u8]) -> Result<Kubeconfig, LoadError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(LoadError::Encoding);
    }
    Ok(select_context(Kubeconfig::from_yaml(&text)?))
}

/// Drops what the current context does not use, and applies Go's decoding rules to the rest: an empty string is
/// unset, and base64 may be wrapped.
fn select_context(mut kubeconfig: Kubeconfig) -> Kubeconfig {
    let current = kubeconfig.contexts.iter_mut().find(|entry| Some(&entry.name) == kubeconfig.current_context.as_ref());
    let Some(context) = current.and_then(|entry| entry.context.as_mut()) else { return kubeconfig };
    clear_if_empty(&mut context.namespace);
    kubeconfig.clusters.retain(|entry| entry.name == context.cluster);
    kubeconfig.auth_infos.retain(|entry| Some(&entry.name) == context.user.as_ref());
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        unwrap_base64(&mut cluster.certificate_authority_data);
        for field in [&mut cluster.certificate_authority, &mut cluster.tls_server_name, &mut cluster.proxy_url] {
            clear_if_empty(field);
        }
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        let mut key = user.client_key_data.take().map(|key| key.expose_secret().to_owned());
        unwrap_base64(&mut key);
        user.client_key_data = key.map(SecretString::from);
        unwrap_base64(&mut user.client_certificate_data);
        user.token.take_if(|token| token.expose_secret().is_empty());
        for field in [
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
            &mut user.username,
            &mut user.impersonate,
            &mut user.impersonate_uid,
        ] {
            clear_if_empty(field);
        }
    }
    kubeconfig
}

fn clear_if_empty(field: &mut Option<String>) {
    field.take_if(|text| text.is_empty());
}

fn unwrap_base64(field: &mut Option<String>) {
    field.iter_mut().for_each(|text| text.retain(|character| !character.is_ascii_whitespace()));
    clear_if_empty(field);
}
