//! Turns ConfigMaps into `config` and `files`, where every pod of the app reads them alike and nothing else does.

use serde_json::{Map, Value, json};

use super::context::NamespaceContext;
use crate::commands::import::{
    fields::{
        entries, for_each_at, is_kind, is_same_object, items, main_container, main_container_index, name,
        or_null, pod_spec, retain_entries, take, template_mut, template_path, text,
    },
    references::References,
};

/// The volume that the planner makes for `files`.
const FILES_VOLUME: &str = "flotilla-files";
const MAX_CONFIG_KEYS: usize = 1024;
const MAX_FILES: usize = 256;
/// The most data to move into the two fields. A ConfigMap that stays an object can go to `--rest` if the spec is full.
const MAX_BYTES: usize = 128 * 1024;

/// Removes the ConfigMaps that `config` and `files` replace from `objects`, and their uses from `workloads`. Returns
/// the two fields.
pub fn extract(workloads: &mut Vec<Value>, objects: &mut Vec<Value>, context: &NamespaceContext) -> Value {
    if context.is_running {
        return json!({});
    }
    let (mut config, mut files, mut bytes) = (Value::Null, Map::new(), 0);
    let used = References::of(&workloads[0]);
    objects.retain(|map| {
        let is_candidate = is_kind(map, "ConfigMap") && used.names("ConfigMap", name(map));
        if !is_candidate
            || !is_replaceable(map, workloads, context)
            || bytes + map.to_string().len() > MAX_BYTES
        {
            return true;
        }
        if let Some(changed) = without_env_source(map, workloads).filter(|_| config.is_null()) {
            (*workloads, config) = (changed, map["data"].clone());
        } else if let Some((changed, mounted)) = without_file_mounts(map, workloads)
            && files.len() + mounted.len() <= MAX_FILES
        {
            *workloads = changed;
            files.extend(mounted);
        } else {
            return true;
        }
        bytes += map.to_string().len();
        false
    });
    for workload in workloads {
        remove_replaced_checksums(workload, bytes > 0, context);
    }
    json!({"config": config, "files": or_null(files)})
}

/// Returns whether a ConfigMap is nothing but data for these workloads, so that its name and metadata do not matter.
fn is_replaceable(map: &Value, workloads: &[Value], context: &NamespaceContext) -> bool {
    let is_plain = entries(map)
        .all(|(key, _)| ["apiVersion", "kind", "metadata", "data"].contains(&key.as_str()))
        && (1..=MAX_CONFIG_KEYS).contains(&entries(&map["data"]).count())
        && map["metadata"]["annotations"].is_null()
        && entries(&map["metadata"]["labels"])
            .all(|(key, _)| workloads[0]["metadata"]["labels"].get(key).is_some());
    let is_needed_by_name = context.objects.iter().zip(context.references).any(|(object, references)| {
        !is_same_object(object, map)
            && !workloads.iter().any(|workload| is_same_object(workload, object))
            && references.may_name("ConfigMap", name(map))
    });
    is_plain && !is_needed_by_name
}

/// Applies `change` to the pod spec of each workload, with the position of its main container. Returns `None` if that
/// leaves any mention of the ConfigMap.
fn change_pods(map: &Value, workloads: &[Value], change: impl Fn(&mut Value, &str)) -> Option<Vec<Value>> {
    let change_one = |workload: &Value| {
        let mut changed = workload.clone();
        change(
            &mut template_mut(&mut changed)?["spec"],
            &format!("/containers/{}", main_container_index(workload)),
        );
        (!References::of(&changed).may_name("ConfigMap", name(map))).then_some(changed)
    };
    workloads.iter().map(change_one).collect()
}

fn remove_items(pod: &mut Value, path: &str, is_removed: impl Fn(&Value) -> bool) {
    let Some(list) = pod.pointer_mut(path).and_then(Value::as_array_mut) else { return };
    list.retain(|item| !is_removed(item));
    if list.is_empty() {
        take(pod, path);
    }
}

/// `config` wins over `envFrom`, and every process inherits both. So the ConfigMap must end a list that all pods share.
fn without_env_source(map: &Value, workloads: &[Value]) -> Option<Vec<Value>> {
    let source = json!({"configMapRef": {"name": name(map)}});
    let sources = &main_container(&workloads[0])["envFrom"];
    let is_shared = workloads.iter().all(|workload| main_container(workload)["envFrom"] == *sources);
    if !is_shared || items(sources).last() != Some(&source) {
        return None;
    }
    change_pods(map, workloads, |pod, main| {
        remove_items(pod, &format!("{main}/envFrom"), |item| *item == source)
    })
}

/// `files` mounts single files, and every process inherits them. So all pods must mount each key by `subPath`.
fn without_file_mounts(map: &Value, workloads: &[Value]) -> Option<(Vec<Value>, Map<String, Value>)> {
    let is_volume = |volume: &Value| volume["configMap"] == json!({"name": name(map)});
    let volume_name = &items(&pod_spec(&workloads[0])["volumes"]).find(|volume| is_volume(volume))?["name"];
    let is_mount = |mount: &Value| mount["name"] == *volume_name;
    let mounts_of = |container: &Value| -> Vec<Value> {
        items(&container["volumeMounts"]).filter(|mount| is_mount(mount)).cloned().collect()
    };
    let mounts = mounts_of(main_container(&workloads[0]));
    let is_shared = workloads.iter().all(|workload| {
        let pod = pod_spec(workload);
        let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        mounts_of(main_container(workload)) == mounts
            && containers.flat_map(&mounts_of).count() == mounts.len()
            && items(&pod["volumes"]).any(|volume| is_volume(volume) && is_mount(volume))
    });
    let mounts_every_key =
        entries(&map["data"]).all(|(key, _)| mounts.iter().any(|mount| mount["subPath"] == *key));
    if !is_shared || !mounts_every_key {
        return None;
    }
    let to_file = |mount: &Value| {
        let path = text(&mount["mountPath"]);
        let is_plain = entries(mount)
            .all(|(key, _)| ["name", "mountPath", "subPath", "readOnly"].contains(&key.as_str()));
        let content = map["data"].get(text(&mount["subPath"]))?;
        (is_plain && path.starts_with('/') && !path.ends_with('/'))
            .then(|| (path.to_owned(), content.clone()))
    };
    let files = mounts.iter().map(to_file).collect::<Option<_>>()?;
    let changed = change_pods(map, workloads, |pod, main| {
        remove_items(pod, "/volumes", is_mount);
        remove_items(pod, &format!("{main}/volumeMounts"), is_mount);
    })?;
    Some((changed, files))
}

/// Removes the annotations by which a chart restarts pods, where a name that follows the content now does that.
fn remove_replaced_checksums(workload: &mut Value, has_config: bool, context: &NamespaceContext) {
    let references = References::of(workload);
    let reads_delivered_secret =
        references.names_of_kind("Secret").any(|name| context.delivered_secrets.contains(name));
    let reads_fixed_config_map = context
        .objects
        .iter()
        .any(|map| map["kind"] == "ConfigMap" && references.names("ConfigMap", name(map)));
    let path = format!("{}/metadata/annotations", template_path(workload));
    retain_entries(workload, &path, |key, _| match key.strip_prefix("checksum/") {
        Some(subject) if subject.contains("secret") => !reads_delivered_secret,
        Some(_) => !has_config || reads_fixed_config_map,
        None => true,
    });
}

/// Copies the references to the ConfigMaps that the planner makes for `config` and `files` into `wanted`.
pub fn copy_generated_references(rendered: &Value, wanted: &mut Value, app: &str) {
    let is_generated = |item: &&Value| {
        let hash =
            text(&item["configMapRef"]["name"]).strip_prefix(app).and_then(|rest| rest.strip_prefix("-env-"));
        item["name"] == FILES_VOLUME || hash.is_some_and(|hash| hash.len() == 8)
    };
    let copy = |from: &Value, to: &mut Value, list: &str| {
        let given: Vec<_> = items(&to[list]).cloned().collect();
        let generated = items(&from[list]).filter(is_generated).filter(|item| !given.contains(item));
        let all: Vec<_> = given.iter().chain(generated).cloned().collect();
        if all.len() > given.len() {
            to[list] = all.into();
        }
    };
    let Some(template) = template_mut(wanted) else { return };
    copy(pod_spec(rendered), &mut template["spec"], "volumes");
    for_each_at(template, "/spec/containers/*", &mut |container| {
        let mut rendered_containers = items(&pod_spec(rendered)["containers"]);
        if let Some(from) = rendered_containers.find(|other| other["name"] == container["name"]) {
            copy(from, container, "envFrom");
            copy(from, container, "volumeMounts");
        }
    });
}
