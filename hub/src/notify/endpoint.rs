//! Posts a message to the URL in a target's Secret. The URL is a credential, so no error here quotes any part of it.
//!
//! kube's client serves as the HTTP client: the hub has it anyway, and it follows no redirect.

use std::{error::Error, time::Duration};

use flotilla_proto::{proxy, root_cause};
use http::{Request, StatusCode, Uri, header};
use hyper_util::client::legacy;
use k8s_openapi::api::core::v1::Secret;
use kube::{Client, Config, client::Body};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::timeout;

use super::formats::Message;

const TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct SendError {
    pub why: String,
    /// The least time before another attempt. `None` if that would fail too, or might repeat the message.
    pub retry_after: Option<Duration>,
}

impl From<&str> for SendError {
    fn from(why: &str) -> Self {
        Self { why: why.into(), retry_after: None }
    }
}

pub(super) struct Endpoint {
    client: Client,
    host: String,
    path_and_query: String,
}

impl Endpoint {
    pub fn from_secret(secret: &Secret) -> Result<Self, SendError> {
        const INVALID: &str = "its key url must hold an http:// or https:// URL with no user or password";
        let value = |key: &str| Some(&secret.data.as_ref()?.get(key)?.0);
        let url =
            Uri::try_from(value("url").ok_or("it has no key url")?.trim_ascii()).map_err(|_| INVALID)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return Err(INVALID.into());
        };
        // An invalid port would otherwise be taken for the default one.
        if authority.as_str().contains('@')
            || (authority.port().is_none() && authority.as_str() != authority.host())
        {
            return Err(INVALID.into());
        }

        let mut config = Config::new(format!("{scheme}://{authority}").parse().map_err(|_| INVALID)?);
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.root_cert = Some(trusted_roots(value("ca.crt"))?);
        if scheme == "https" {
            config.proxy_url = proxy_for(authority.host(), authority.port_u16().unwrap_or(443))?;
        }
        let client = Client::try_from(config).map_err(
            |_| "cannot make a client; check its key ca.crt, and that HTTPS_PROXY is an http:// URL",
        )?;
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self { client, host: authority.host().into(), path_and_query: format!("{}{query}", url.path()) })
    }

    /// The answer's body is never read. It could be of any size, and could quote the URL.
    pub async fn post(&self, message: &Message) -> Result<(), SendError> {
        let request = Request::post(&self.path_and_query)
            .header(header::CONTENT_TYPE, message.content_type)
            .body(Body::from(message.body.clone().into_bytes()))
            .map_err(|_| "its URL has an invalid path")?;
        let response = timeout(TIMEOUT, self.client.send(request))
            .await
            .map_err(|_| SendError::from(&*format!("the endpoint did not answer within {TIMEOUT:?}")))?
            .map_err(|error| self.describe(&error))?;

        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let is_transient = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
        let seconds =
            response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let advice = if is_transient { "" } else { "; check the URL and the format" };
        Err(SendError {
            why: format!("the endpoint answered HTTP {}{advice}", status.as_u16()),
            retry_after: is_transient.then(|| Duration::from_secs(seconds.unwrap_or(0)).min(MAX_RETRY_AFTER)),
        })
    }

    fn describe(&self, error: &kube::Error) -> SendError {
        let mut causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        let is_unsent = causes.any(|cause| cause.downcast_ref().is_some_and(legacy::Error::is_connect));
        // An error about a certificate goes on to list the names that it is valid for.
        let cause = root_cause(error).replace(&self.host, "HOST");
        let cause = cause.split(';').next().unwrap_or_default();
        SendError {
            why: format!("cannot reach the endpoint ({cause})"),
            retry_after: is_unsent.then_some(Duration::ZERO),
        }
    }
}

/// The hub's image has no CA certificates, so Mozilla's are compiled in.
fn trusted_roots(pem: Option<&Vec<u8>>) -> Result<Vec<Vec<u8>>, &'static str> {
    let Some(pem) = pem else {
        return Ok(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| root.to_vec()).collect());
    };
    let roots: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(pem).map(|root| Some(root.ok()?.to_vec())).collect();
    roots.filter(|roots| !roots.is_empty()).ok_or("its key ca.crt must hold CA certificates in PEM form")
}

fn proxy_for(host: &str, port: u16) -> Result<Option<Uri>, &'static str> {
    let url = proxy::variable("HTTPS_PROXY").filter(|_| !proxy::is_bypassed(host, port));
    let url = url.map(|url| if url.contains("://") { url } else { format!("http://{url}") });
    url.map(|url| url.parse().map_err(|_| "the hub's HTTPS_PROXY is not a URL")).transpose()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use k8s_openapi::ByteString;
    use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    fn endpoint(keys: &[(&str, &str)]) -> Result<Endpoint, SendError> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let data = keys.iter().map(|&(key, value)| (key.into(), ByteString(value.into()))).collect();
        Endpoint::from_secret(&Secret { data: Some(data), ..Secret::default() })
    }

    #[tokio::test]
    async fn a_bad_secret_is_refused_without_quoting_it() {
        for (keys, expected) in [
            (&[("address", "hunter2")][..], "no key url"),
            (&[("url", "hunter2")], "http:// or https://"),
            (&[("url", "ftp://127.0.0.1/hunter2")], "http:// or https://"),
            (&[("url", "http://127.0.0.1:99999/hunter2")], "http:// or https://"),
            (&[("url", "http://me:hunter2@127.0.0.1:1")], "no user or password"),
            (&[("url", "https://127.0.0.1"), ("ca.crt", "hunter2")], "PEM form"),
        ] {
            let SendError { why, retry_after } = endpoint(keys).err().unwrap();
            assert!(why.contains(expected) && !why.contains("hunter2") && retry_after.is_none(), "{why}");
        }
    }

    #[tokio::test]
    async fn tls_is_verified_and_only_a_failure_that_may_pass_is_retried() {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/a%2Fb?sig=c%3D\n", listener.local_addr().unwrap());
        let trusting = endpoint(&[("url", &url), ("ca.crt", &identity.cert.pem())]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key.into());
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
        let serve = async |answer: &str| {
            let mut stream = tls.accept(listener.accept().await.unwrap().0).await.ok()?;
            let mut request = String::new();
            while !request.ends_with("{}") {
                request.push(stream.read_u8().await.unwrap().into());
            }
            assert!(request.starts_with("POST /a%2Fb?sig=c%3D "), "{request}");
            stream.write_all(format!("HTTP/1.0 {answer}\r\n\r\n").as_bytes()).await.unwrap();
            stream.shutdown().await.ok()
        };
        let message = Message { content_type: "application/json", body: "{}".into(), pause: Duration::ZERO };

        for (answer, expected) in [
            ("202 Accepted", Ok(())),
            ("302 Found\r\nlocation: /elsewhere", Err(None)),
            ("404 Not Found", Err(None)),
            ("503 Unavailable", Err(Some(Duration::ZERO))),
            ("429 Slow Down\r\nretry-after: 86400", Err(Some(MAX_RETRY_AFTER))),
        ] {
            let (outcome, _) = tokio::join!(trusting.post(&message), serve(answer));
            assert_eq!(outcome.map_err(|error| error.retry_after), expected, "{answer}");
        }
        let untrusting = endpoint(&[("url", &url)]).unwrap();
        let error = tokio::join!(untrusting.post(&message), serve("200 OK")).0.unwrap_err();
        assert!(error.why.contains("UnknownIssuer") && error.retry_after.is_some(), "{error:?}");
    }
}
