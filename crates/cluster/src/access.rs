//! Which cluster is meant, and a client for it.

use std::path::{Path, PathBuf};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use sandtree_error::{Error, Result};
use sandtree_policy::{Backend, Cluster};
use tower::{BoxError, ServiceBuilder};

use crate::trouble::chain;

fn unconfigured(backend: &Backend, why: impl std::fmt::Display) -> Error {
    let message = format!("the backend \"{}\" cannot find its cluster: {why}", backend.name);
    Error::new("backend_failed", message, "set KUBECONFIG, or `kubeconfig` and `context` under [backends.NAME]")
}

/// Those that kubectl would read.
fn usual_files() -> Vec<PathBuf> {
    let named = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let own = std::env::var_os("HOME").map(|home| Path::new(&home).join(".kube/config"));
    match named {
        Some(list) => std::env::split_paths(&list).filter_map(|file| std::path::absolute(file).ok()).collect(),
        None => own.into_iter().filter(|file| file.exists()).collect(),
    }
}

fn read(backend: &Backend, cluster: &Cluster) -> Result<Kubeconfig> {
    let is_optional = |file: &Path| !file.exists() && cluster.kubeconfig.iter().any(|other| other.exists());
    cluster.kubeconfig.iter().filter(|file| !is_optional(file)).try_fold(Kubeconfig::default(), |all, file| {
        // The parser's own words would quote the file, with its keys.
        let why = if file.exists() { "cannot be read as a kubeconfig" } else { "does not exist" };
        Kubeconfig::read_from(&**file)
            .and_then(|it| all.merge(it))
            .map_err(|_| unconfigured(backend, format!("{file} {why}")))
    })
}

/// Writes into `backend` which files, context and namespace are meant now. So a sandbox's files never go to another
/// cluster because the user has switched.
pub fn pin(backend: &mut Backend) -> Result<()> {
    let mut cluster = backend.cluster.take().unwrap_or_default();
    if cluster.kubeconfig.is_empty() {
        cluster.kubeconfig = usual_files().into_iter().map(Into::into).collect();
    }
    let usual = if cluster.kubeconfig.is_empty() && cluster.context.is_none() {
        let why = "there is no kubeconfig, and this is not a pod with a service account";
        Config::incluster().map_err(|_| unconfigured(backend, why))?.default_namespace
    } else {
        let all = read(backend, &cluster)?;
        let name = cluster.context.take().or(all.current_context).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| unconfigured(backend, "the kubeconfig has no current context"))?;
        let context = all.contexts.into_iter().find(|it| it.name == name).and_then(|it| it.context);
        let context = context.ok_or_else(|| unconfigured(backend, format!("the kubeconfig has no context {name}")))?;
        cluster.context = Some(name);
        context.namespace.unwrap_or_else(|| "default".into())
    };
    cluster.namespace.get_or_insert(usual);
    backend.cluster = Some(cluster);
    Ok(())
}

/// As kube builds one, but with no wait to fill a packet. That wait is 40 ms of every call.
fn prompt_client(config: Config) -> kube::Result<Client> {
    let mut plain = HttpConnector::new();
    plain.enforce_http(false);
    plain.set_nodelay(true);
    plain.set_connect_timeout(config.connect_timeout);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    let http = builder.pool_timer(TokioTimer::new()).build(config.rustls_https_connector_with_connector(plain)?);
    let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(config.auth_layer()?);
    let service = layers.layer(config.extra_headers_layer()?).map_err(BoxError::from).service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// For a backend that has been [pinned](pin). Also gives the server's address.
pub async fn connect(backend: &Backend, cluster: &Cluster) -> Result<(Client, String)> {
    #[expect(deprecated, reason = "the provider with post-quantum key exchange is a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = KubeConfigOptions { context: cluster.context.clone(), ..KubeConfigOptions::default() };
    let load = async || match cluster.kubeconfig.is_empty() {
        true => Config::incluster().map_err(|cause| unconfigured(backend, chain(&cause))),
        false => Config::from_custom_kubeconfig(read(backend, cluster)?, &options)
            .await
            .map_err(|it| unconfigured(backend, chain(&it))),
    };
    let config = load().await.map_err(|error| {
        let files = Vec::from_iter(cluster.kubeconfig.iter().map(ToString::to_string)).join(", ");
        let made_with =
            cluster.context.as_ref().map_or("a pod's own account".into(), |it| format!("the context {it} in {files}"));
        Error { hint: format!("a sandbox keeps what it was made with, which is {made_with}; restore that"), ..error }
    })?;
    let server = config.cluster_url.to_string();
    let client = if config.proxy_url.is_some() { Client::try_from(config) } else { prompt_client(config) };
    client.map(|client| (client, server)).map_err(|cause| unconfigured(backend, chain(&cause)))
}
