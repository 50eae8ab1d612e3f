//! The pod spec, and the ConfigMaps that it reads.

use flotilla_crds::{Port, blocks::StringMap, without_nulls};
use flotilla_proto::Digest;
use serde_json::{Value, json};

use super::{builder::ChildBuilder, merge::merge_pod_spec};

const FILES_VOLUME: &str = "flotilla-files";

impl ChildBuilder<'_> {
    pub(super) fn config_maps_and_pod_spec(&self) -> Result<(Vec<Value>, Value), String> {
        let spec = &self.spec;
        let files = spec.files.clone().unwrap_or_default();
        check_keys(&spec.config, &files)?;
        let env_map = self.config_map("env", spec.config.clone());
        let files_map = (!files.is_empty()).then(|| {
            self.config_map(
                "files",
                files.iter().map(|(path, text)| (file_key(path), text.clone())).collect(),
            )
        });

        let account = spec.service_account.as_ref().and_then(|account| {
            account.name.as_deref().or((account.create == Some(true)).then_some(&*self.app.name))
        });
        let volume =
            |map: &Value| json!([{"name": FILES_VOLUME, "configMap": {"name": map["metadata"]["name"]}}]);
        let mut pod_spec = without_nulls(json!({
            "serviceAccountName": account,
            "imagePullSecrets": spec.image_pull_secrets,
            "volumes": files_map.as_ref().map(volume),
            "containers": [self.main_container(&env_map, &files)],
        }));
        if let Some(patch) = &spec.pod_spec {
            merge_pod_spec(&mut pod_spec, without_nulls(json!(patch)));
            // Under its default name the main container has always been first, and running apps depend on that.
            if let Some(name) = &spec.container_name {
                order_containers_like(&mut pod_spec, &json!(patch), name);
            }
        }

        check_images(&pod_spec, spec.container_name())?;
        Ok(([env_map].into_iter().chain(files_map).collect(), pod_spec))
    }

    fn main_container(&self, env_map: &Value, files: &StringMap) -> Value {
        let spec = &self.spec;
        // Later sources win, so `config` goes last.
        let config =
            (!spec.config.is_empty()).then(|| json!({"configMapRef": {"name": env_map["metadata"]["name"]}}));
        let env_from: Value =
            spec.env_from.iter().flatten().map(|source| json!(source)).chain(config).collect();

        let ports = spec.ports_or_default();
        let container_port = |port: &Port| json!({"name": port.name, "containerPort": port.container_port, "protocol": port.protocol});
        let first_tcp_port = ports.iter().find(|port| port.protocol.is_tcp());
        let default_probe = first_tcp_port
            .filter(|_| spec.default_readiness_probe != Some(false))
            .map(|port| json!({"tcpSocket": {"port": port.container_port}}));
        let mount = |path: &String| json!({"name": FILES_VOLUME, "mountPath": path, "subPath": file_key(path), "readOnly": true});
        json!({
            "name": spec.container_name(),
            "image": spec.image,
            "imagePullPolicy": spec.image_pull_policy,
            "command": spec.command,
            "args": spec.args,
            "ports": ports.iter().map(container_port).collect::<Value>(),
            "env": spec.env,
            "envFrom": env_from,
            "resources": spec.resources,
            "securityContext": spec.security_context,
            "readinessProbe": spec.readiness_probe.as_ref().map(|probe| json!(probe)).or(default_probe),
            "livenessProbe": spec.liveness_probe,
            "startupProbe": spec.startup_probe,
            "volumeMounts": files.keys().map(mount).collect::<Value>(),
        })
    }

    /// The name includes a hash of the data, so that a change restarts the pods and old pods keep their old values.
    fn config_map(&self, purpose: &str, data: StringMap) -> Value {
        let name = format!("{}-{purpose}-{}", self.app.name, Digest::of(json!(data).to_string()).short(8));
        let mut config_map = self.object("v1", "ConfigMap", &name, &None, &None);
        config_map["data"] = json!(data);
        config_map
    }
}

/// The CRD checks these keys in the spec itself, but checking every override would exceed the CEL cost budget.
fn check_keys(config: &StringMap, files: &StringMap) -> Result<(), String> {
    if let Some(key) = config.keys().find(|key| key.is_empty() || !key.chars().all(is_key_character)) {
        return Err(format!("the config key {key:?} may hold only letters, digits, '-', '_' and '.'"));
    }
    match files.keys().find(|path| !path.starts_with('/') || path.ends_with('/')) {
        Some(path) => Err(format!("the key {path:?} of files must be the absolute path of a file")),
        None => Ok(()),
    }
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

/// Returns a valid and unique ConfigMap key for a file's path.
fn file_key(path: &str) -> String {
    let name: String =
        path.rsplit('/').take(1).flat_map(str::chars).filter(|&c| is_key_character(c)).take(100).collect();
    format!("{}-{name}", Digest::of(path).short(8))
}

/// Checks that every container has an image. One that lacks it is most often the main container under another name.
pub(super) fn check_images(pod_spec: &Value, main_name: &str) -> Result<(), String> {
    for list in ["containers", "initContainers"] {
        let mut containers = pod_spec[list].as_array().into_iter().flatten();
        if let Some(container) = containers.find(|container| !container["image"].is_string()) {
            let name = &container["name"];
            return Err(format!(
                "podSpec.{list}: {name} has no image; the app's own container is named {main_name}"
            ));
        }
    }
    Ok(())
}

/// Moves the main container from the front to where `patch` lists it, if it does.
pub(super) fn order_containers_like(pod_spec: &mut Value, patch: &Value, main_name: &str) {
    let mut listed = patch["containers"].as_array().into_iter().flatten();
    let position = listed.position(|container| container["name"] == main_name).unwrap_or(0);
    let containers = pod_spec.get_mut("containers").and_then(Value::as_array_mut);
    if let Some(leading) = containers.and_then(|containers| containers.get_mut(..=position)) {
        leading.rotate_left(1);
    }
}
