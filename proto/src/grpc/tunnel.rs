//! Opens the TCP connection to the hub: directly, or through the HTTP CONNECT proxy in `HTTPS_PROXY`.

use std::{error::Error, io};

use http::Uri;
use hyper_util::client::{
    legacy::connect::{HttpConnector, proxy::Tunnel},
    proxy::matcher::Matcher,
};
use tokio::net::TcpStream;
use tower::ServiceExt;

use crate::{HubAddress, proxy};

pub(super) async fn connect(address: &HubAddress) -> io::Result<TcpStream> {
    let destination: Uri = format!("https://{address}").parse().map_err(io::Error::other)?;
    let url = proxy::variable("HTTPS_PROXY").or_else(|| proxy::variable("ALL_PROXY"));
    let url = url.filter(|_| !proxy::is_bypassed(address.host(), address.port()));
    let Some(proxy) = url.and_then(|url| Matcher::builder().https(url).build().intercept(&destination))
    else {
        return TcpStream::connect((address.host(), address.port())).await;
    };
    // The matcher has removed any password from this URI, so it is safe to print.
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(format!("the proxy {uri} is not an http:// one; change HTTPS_PROXY")));
    }
    let mut tunnel = Tunnel::new(uri.clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let opened = tunnel.oneshot(destination).await.map_err(|error| {
        let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        io::Error::other(format!("the proxy {uri} failed: {}", cause.unwrap_or(&error)))
    });
    Ok(opened?.into_inner())
}
