//! The flags that say where Prometheus is, and the checks on them.
//!
//! The URL and the headers may hold credentials. So they are checked here and not by clap, whose errors quote a value.

use std::{fmt, path::PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use http::{HeaderName, HeaderValue, Uri, header};
use kube::Config;

/// The agent sets these itself, or could not read the answer with them.
const RESERVED_HEADERS: [HeaderName; 4] =
    [header::ACCEPT_ENCODING, header::CONTENT_LENGTH, header::CONTENT_TYPE, header::TRANSFER_ENCODING];

#[derive(Default, clap::Args)]
pub struct PrometheusOptions {
    /// The Prometheus to ask for the readings of checks, as http[s]://HOST[:PORT][/PREFIX]
    #[arg(long, env = "FLOTILLA_PROMETHEUS_URL", value_name = "URL", hide_env_values = true)]
    pub prometheus_url: Option<String>,

    /// A file that holds a bearer token for Prometheus; it is read again for each query
    #[arg(long, env = "FLOTILLA_PROMETHEUS_TOKEN_FILE", value_name = "FILE")]
    pub prometheus_token_file: Option<PathBuf>,

    /// A PEM file with the CA certificates to trust for Prometheus, in place of the system's
    #[arg(long, env = "FLOTILLA_PROMETHEUS_CA_FILE", value_name = "FILE")]
    pub prometheus_ca_file: Option<PathBuf>,

    /// A header to send to Prometheus; repeat the flag, or give one on each line of the variable
    #[arg(long, env = "FLOTILLA_PROMETHEUS_HEADERS", value_name = "NAME=VALUE", hide_env_values = true)]
    #[arg(value_delimiter = '\n')]
    pub prometheus_header: Vec<String>,
}

impl fmt::Debug for PrometheusOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PrometheusOptions").finish_non_exhaustive()
    }
}

impl PrometheusOptions {
    /// Returns the settings for an HTTP client, or `None` if the agent has no Prometheus.
    pub(super) fn config(&self) -> anyhow::Result<Option<Config>> {
        let headers = self.prometheus_header.iter().filter(|line| !line.trim().is_empty());
        let headers = headers.map(|line| parse_header(line)).collect::<anyhow::Result<Vec<_>>>()?;
        let Some(url) = self.prometheus_url.as_deref().filter(|url| !url.is_empty()) else {
            ensure!(
                headers.is_empty()
                    && self.prometheus_token_file.is_none()
                    && self.prometheus_ca_file.is_none(),
                "the other --prometheus flags need --prometheus-url; set it, or leave them out"
            );
            return Ok(None);
        };
        let mut config = parse_url(url)?;
        let authorizations = [
            config.auth_info.username.is_some(),
            self.prometheus_token_file.is_some(),
            headers.iter().any(|(name, _)| name == header::AUTHORIZATION),
        ];
        ensure!(
            authorizations.into_iter().filter(|is_given| *is_given).count() <= 1,
            "give only one of a user in --prometheus-url, --prometheus-token-file and an Authorization header"
        );
        let is_https = config.cluster_url.scheme_str() == Some("https");
        ensure!(
            is_https || self.prometheus_ca_file.is_none(),
            "--prometheus-ca-file needs a --prometheus-url that starts with https://"
        );
        // The client would otherwise load the system's CA certificates, and the agent's image has none.
        if !is_https || self.prometheus_ca_file.is_some() {
            config.root_cert = Some(Vec::new());
        }
        config.root_cert_file.clone_from(&self.prometheus_ca_file);
        config.headers = headers;
        config.default_retry = false;
        Ok(Some(config))
    }
}

/// Returns settings with the URL's credentials moved out of it, so that no error or log can show them.
fn parse_url(text: &str) -> anyhow::Result<Config> {
    let invalid = || {
        anyhow!(
            "--prometheus-url must be http[s]://[USER:PASSWORD@]HOST[:PORT][/PREFIX], as in \
             http://prometheus.monitoring:9090; percent-encode any special character in a password"
        )
    };
    let url: Uri = text.parse().map_err(|_| invalid())?;
    let (Some(scheme @ ("http" | "https")), Some(authority)) = (url.scheme_str(), url.authority()) else {
        return Err(invalid());
    };
    let (credentials, address) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
    let has_valid_port = address == authority.host() || authority.port_u16().is_some_and(|port| port > 0);
    if authority.host().is_empty() || !has_valid_port || text.contains(['?', '#']) || url.path().contains('@')
    {
        return Err(invalid());
    }
    let prefix = url.path().trim_end_matches('/');
    if prefix.ends_with("/api/v1") || prefix.ends_with("/api/v1/query") {
        bail!("--prometheus-url must end before /api/v1, which the agent adds");
    }
    let mut config = Config::new(format!("{scheme}://{address}{prefix}").parse().map_err(|_| invalid())?);
    if !credentials.is_empty() {
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        config.auth_info.username = Some(percent_decode(user));
        config.auth_info.password = Some(percent_decode(password).into());
    }
    Ok(config)
}

fn percent_decode(text: &str) -> String {
    // These two characters have a meaning in a form, and none in a URL's credentials.
    let form = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    form_urlencoded::parse(form.as_bytes()).map(|(_, value)| value).collect()
}

fn parse_header(line: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = (line.split_once('='))
        .and_then(|(name, value)| Some((name.trim().parse::<HeaderName>().ok()?, value.trim())))
        .context("--prometheus-header must be NAME=VALUE, as in X-Scope-OrgID=team-a")?;
    ensure!(!RESERVED_HEADERS.contains(&name), "--prometheus-header cannot set {name}; leave it out");
    let mut value = HeaderValue::from_str(value)
        .map_err(|_| anyhow!("the value of --prometheus-header {name} has a control character; remove it"))?;
    value.set_sensitive(true);
    Ok((name, value))
}
