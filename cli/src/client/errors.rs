//! Error messages for failed API calls and missing objects. Each tells the user what to do next.

use anyhow::{Error, anyhow};
use flotilla_kubeconfig::PluginError;
use flotilla_proto::root_cause;

pub fn no_such_app(namespace: &str, name: &str) -> Error {
    anyhow!("no WebApp {name} in the namespace {namespace}; `flotilla status -A` lists them all")
}

pub fn no_such_cluster(name: &str) -> Error {
    anyhow!("no cluster is named {name}; `flotilla cluster list` shows them all")
}

pub(super) fn failed_call(server: &str, action: &str, error: &kube::Error) -> Error {
    let status = match error {
        kube::Error::Api(status) => status,
        kube::Error::Service(error) if error.is::<PluginError>() => {
            return anyhow!("cannot {action}: {error}");
        }
        _ => {
            let cause = root_cause(error);
            return anyhow!("cannot reach the API server at {server} ({cause}); check the kubeconfig");
        }
    };
    let (resource, name) = status.details.as_ref().map_or(("", ""), |details| (&details.kind, &details.name));
    let message = status.message.trim();
    if let Some(refusal) = own_admission_refusal(message) {
        return anyhow!("cannot {action}: {refusal}");
    }
    match (status.code, resource) {
        // The details name a missing object, so a 404 without a name means that the resource type is missing.
        (404, _) if name.is_empty() => anyhow!(
            "Flotilla's CRDs are not installed at {server}; check that the context is the hub's cluster, and if it is, \
             install the hub's chart, or without the chart run `flotilla crds | kubectl apply -f -`"
        ),
        (404, "memberclusters") => no_such_cluster(name),
        (403, "memberclusters") => anyhow!(
            "cannot {action}: {message}; reading clusters takes the role flotilla-fleet-reader, bound cluster-wide, and \
             changing them an administrator"
        ),
        _ => anyhow!("cannot {action}: {message}"),
    }
}

/// Returns the message of one of the hub chart's admission policies, without the API server's preamble.
fn own_admission_refusal(message: &str) -> Option<&str> {
    let (_, from_name) = message.split_once("ValidatingAdmissionPolicy 'flotilla-")?;
    Some(from_name.split_once("denied request: ")?.1)
}
