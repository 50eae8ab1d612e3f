//! Runs a kubeconfig's exec credential plugin: once, and again only when its token has expired.

use std::{
    fmt,
    io::{self, IsTerminal},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use flotilla_proto::root_cause;
use http::{HeaderValue, Request, header::AUTHORIZATION};
use jiff::{SignedDuration, Timestamp};
use kube::{
    Client, Config,
    client::Body,
    config::{AuthInfo, ExecConfig, ExecInteractiveMode},
};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tower::BoxError;

/// A token is replaced this long before it expires, so that it is still valid when a request arrives.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(5);

/// A credential plugin gave no credentials. The message never quotes its arguments or its output.
#[derive(Debug)]
pub struct PluginError(String);

impl fmt::Display for PluginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for PluginError {}

#[derive(Deserialize)]
struct ExecCredential {
    status: PluginCredentials,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginCredentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Makes a client. If the user has a credential plugin, it runs before this returns.
pub async fn client(mut config: Config) -> Result<Client> {
    let build = |config| Client::try_from(config).map_err(|error| anyhow!(root_cause(&error)));
    let Some(plugin) = config.auth_info.exec.take().filter(|_| !has_credentials(&config.auth_info)) else {
        return build(config);
    };
    let credentials = run_plugin(&plugin).await?;
    if let (Some(certificate), Some(key)) =
        (&credentials.client_certificate_data, &credentials.client_key_data)
    {
        config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }

    let namespace = config.default_namespace.clone();
    let inner = build(config)?;
    let token_source = Arc::new(TokenSource { plugin, current: Mutex::new(credentials) });
    let service = tower::service_fn(move |mut request: Request<Body>| {
        let (inner, token_source) = (inner.clone(), token_source.clone());
        async move {
            if let Some(header) = token_source.header().await? {
                request.headers_mut().insert(AUTHORIZATION, header);
            }
            Ok::<_, BoxError>(inner.send(request).await?)
        }
    });
    Ok(Client::new(service, namespace))
}

/// Returns whether the kubeconfig itself holds credentials. As with kubectl, those take precedence over a
/// plugin.
fn has_credentials(user: &AuthInfo) -> bool {
    let other_fields =
        [&user.token_file, &user.username, &user.client_certificate, &user.client_certificate_data];
    user.token.is_some() || other_fields.iter().any(|field| field.is_some())
}

struct TokenSource {
    plugin: ExecConfig,
    /// Locked while the plugin runs, so that requests made together share one run.
    current: Mutex<PluginCredentials>,
}

impl TokenSource {
    /// Returns the `Authorization` header, renewing an expired token first, or `None` if the plugin gave only
    /// a client certificate.
    async fn header(&self) -> Result<Option<HeaderValue>, BoxError> {
        let mut current = self.current.lock().await;
        let has_expired =
            current.expiration_timestamp.is_some_and(|expiry| Timestamp::now() + EXPIRY_MARGIN >= expiry);
        if current.token.is_some() && has_expired {
            *current = run_plugin(&self.plugin).await?;
        }
        let Some(token) = &current.token else { return Ok(None) };
        let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

async fn run_plugin(plugin: &ExecConfig) -> Result<PluginCredentials, PluginError> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |problem: &str| PluginError(format!("the credential plugin {program} {problem}"));
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(failed("needs a terminal, and standard input is not one"));
    }

    let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value")));
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables);
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    // Piped input is a manifest or a backup, and the plugin must not consume it.
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() }).stderr(Stdio::inherit());

    let result = tokio::task::spawn_blocking(move || command.output()).await;
    let output = result.unwrap_or_else(|error| Err(error.into())).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            let hint = plugin.install_hint.as_deref().unwrap_or("install it, or add its folder to PATH");
            failed(&format!("was not found; {}", hint.split_whitespace().collect::<Vec<_>>().join(" ")))
        }
        _ => failed(&format!("cannot be run: {error}")),
    })?;
    if !output.status.success() {
        return Err(failed(&format!("failed with {}", output.status)));
    }
    let response = serde_saphyr::from_slice::<ExecCredential>(&output.stdout).ok();
    let mut credentials = response.ok_or_else(|| failed("printed no ExecCredential with a status"))?.status;
    for field in
        [&mut credentials.token, &mut credentials.client_certificate_data, &mut credentials.client_key_data]
    {
        field.take_if(|text| text.is_empty());
    }
    let has_certificate =
        credentials.client_certificate_data.is_some() && credentials.client_key_data.is_some();
    if credentials.token.is_none() && !has_certificate {
        return Err(failed("printed neither a token nor a certificate with its key"));
    }
    Ok(credentials)
}
