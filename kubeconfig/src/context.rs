//! Picks a kubeconfig's context, and works out how to reach its server.

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flotilla_proto::{proxy, root_cause};
use http::Uri;
use kube::{
    Config,
    config::{Cluster, Kubeconfig},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Returns the client settings of the named context, or of the current one.
pub fn config(file: Kubeconfig, context: Option<&str>) -> Result<Config> {
    let name = context.or(file.current_context.as_deref()).context("it has no current context")?;
    let context = file.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.with_context(|| format!("it has no context named {name}"))?;
    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster)
        .with_context(|| format!("it has no cluster named {}", context.cluster))?;
    let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());

    let server = cluster.server.as_deref().and_then(|url| url.parse().ok());
    let server = server.with_context(|| format!("the cluster {} has no valid server", context.cluster))?;
    let mut config = Config::new(server);
    if let Some(namespace) = non_empty(&context.namespace) {
        config.default_namespace = namespace.into();
    }
    config.root_cert = root_certificates(&cluster)?;
    config.proxy_url = proxy_for(&cluster, &config.cluster_url)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = non_empty(&cluster.tls_server_name).map(str::to_owned);
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into().map_err(|error| anyhow!(root_cause(&error)))?);
    }
    Ok(config)
}

/// Describes the server and any proxy on the way to it, for error messages. The proxy's password is left out.
pub fn describe_route(config: &Config) -> String {
    match config.proxy_url.as_ref().and_then(Uri::authority) {
        Some(proxy) => {
            let address = proxy.as_str().rsplit('@').next().unwrap_or_default();
            format!("{} through the proxy {address}", config.cluster_url)
        }
        None => config.cluster_url.to_string(),
    }
}

fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Returns the cluster's CA certificates in DER form, or `None` if the system's are to be used.
fn root_certificates(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>> {
    let pem = if let Some(data) = non_empty(&cluster.certificate_authority_data) {
        let data: String = data.split_whitespace().collect();
        BASE64_STANDARD.decode(data).ok().context("certificate-authority-data is not base64")?
    } else if let Some(path) = non_empty(&cluster.certificate_authority) {
        std::fs::read(path).with_context(|| format!("cannot read the certificate authority {path}"))?
    } else {
        return Ok(None);
    };
    let certificates = CertificateDer::pem_slice_iter(&pem).map(|der| der.ok().map(|der| der.to_vec()));
    certificates.collect::<Option<_>>().context("the certificate authority is not in PEM form").map(Some)
}

/// Returns the proxy to use for a server. The cluster's `proxy-url` takes precedence over the environment.
fn proxy_for(cluster: &Cluster, server: &Uri) -> Result<Option<Uri>> {
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let (source, url) = match (non_empty(&cluster.proxy_url), proxy::variable("HTTPS_PROXY")) {
        (Some(url), _) => ("proxy-url", url.to_owned()),
        (None, Some(url)) if !proxy::is_bypassed(server.host().unwrap_or_default(), port) => {
            ("HTTPS_PROXY", url)
        }
        _ => return Ok(None),
    };
    // No message quotes the URL, which may hold a password.
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    let url: Uri = url.parse().ok().with_context(|| format!("{source} is not a URL"))?;
    let scheme = url.scheme_str().unwrap_or_default();
    ensure!(
        ["http", "https"].contains(&scheme),
        "{source} names a {scheme} proxy, and Flotilla can use only an http or https one"
    );
    Ok(Some(url))
}
