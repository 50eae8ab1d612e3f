//! Reads manifests as kubectl does: from a file, a folder or standard input, in YAML or JSON, with any number of
//! documents, and with each List replaced by its items.

mod document;
#[cfg(test)]
mod tests;

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flotilla_crds::{Stored, WebApp};
use flotilla_planner::format::short_list;
use kube::Resource;
use serde_json::Value;

use crate::view::terminal;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const FLOTILLA_KINDS: [&str; 3] = ["WebApp", "MemberCluster", "FleetPolicy"];

/// Reads the objects in a file, in a folder, or for `-` on standard input, and prints any warnings about them.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    } else if path.is_dir() {
        return read_all(&manifest_files_in(path)?);
    } else {
        bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let ParsedManifest { objects, warnings } =
        parse(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
    for warning in warnings {
        terminal::warn(&format!("{}: {warning}", path.display()));
    }
    Ok(objects)
}

/// Reads the WebApps in a file or folder that have this name and namespace, as far as those are given. A WebApp that
/// has no namespace could be applied to any.
pub fn read_apps(path: &Path, name: Option<&str>, namespace: Option<&str>) -> Result<Vec<Stored<WebApp>>> {
    let is_wanted = |app: &Value| {
        let namespaces = app["metadata"]["namespace"].as_str().filter(|own| !own.is_empty()).zip(namespace);
        app["kind"] == "WebApp"
            && name.is_none_or(|name| app["metadata"]["name"] == name)
            && namespaces.is_none_or(|(own, wanted)| own == wanted)
    };
    let (wanted, others): (Vec<_>, Vec<_>) = read(path)?.into_iter().partition(is_wanted);
    let title = |object: &Value| {
        let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
            .map(|field| object.pointer(field).and_then(Value::as_str));
        let place = namespace.map(|namespace| format!(" in {namespace}")).unwrap_or_default();
        format!("{} {}{place}", kind.unwrap_or_default(), name.unwrap_or("with no name"))
    };
    ensure!(
        !wanted.is_empty(),
        "{} holds no such WebApp; it has {}",
        path.display(),
        if others.is_empty() { "no object".into() } else { short_list(others.iter().map(title)) }
    );
    let parse = |object| serde_json::from_value(object).context("a WebApp's metadata is malformed");
    wanted.into_iter().map(parse).collect()
}

/// Replaces each folder among `paths` with the manifests in it.
pub fn files_of(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        match path != "-" && path.is_dir() {
            true => files.extend(manifest_files_in(path)?),
            false => files.push(path.clone()),
        }
    }
    Ok(files)
}

pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for path in paths {
        objects.extend(read(path)?);
    }
    Ok(objects)
}

/// Returns the manifests in a folder, sorted by name. It does not look into subfolders.
fn manifest_files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let is_manifest =
            path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known));
        if is_manifest && path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

#[derive(Debug)]
pub struct ParsedManifest {
    pub objects: Vec<Value>,
    warnings: Vec<String>,
}

pub fn parse(bytes: &[u8]) -> Result<ParsedManifest> {
    let text =
        decode(bytes).context("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")?;
    // If several files were joined with `---` between them, each may start with a byte-order mark.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");

    let (mut objects, mut warnings) = (Vec::new(), Vec::new());
    for document in document::parse_all(&text)? {
        let number = objects.len() + 1;
        if document.duplicate_keys.iter().any(|path| path == "kind") {
            warnings.push(format!(
                "object {number} has two kinds, and as with kubectl only the last counts; is a --- missing?"
            ));
        } else if !document.duplicate_keys.is_empty() {
            warnings.push(format!(
                "object {number} sets {} more than once, and as with kubectl the last value counts",
                short_list(&document.duplicate_keys)
            ));
        }
        collect_objects(document.value, &mut objects)?;
    }
    for (object, number) in objects.iter().zip(1..) {
        if let Some(warning) = misspelled_type_warning(object) {
            warnings.push(format!("object {number} {warning}"));
        }
    }
    Ok(ParsedManifest { objects, warnings })
}

/// Returns a warning if the object's type resembles one of Flotilla's without being one. Commands skip the kinds that
/// they do not know, so such a typo would otherwise go unnoticed.
fn misspelled_type_warning(object: &Value) -> Option<String> {
    let (api_version, kind) = (object["apiVersion"].as_str()?, object["kind"].as_str()?);
    let known_version = WebApp::api_version(&());
    let is_known = api_version == known_version && FLOTILLA_KINDS.contains(&kind);
    let is_similar = api_version.to_lowercase().starts_with(&*WebApp::group(&()))
        || FLOTILLA_KINDS.iter().any(|known_kind| known_kind.eq_ignore_ascii_case(kind.trim()));
    (is_similar && !is_known).then(|| {
        format!(
            "is a {kind:?} of {api_version:?}, and this release knows only WebApp, MemberCluster and FleetPolicy of {known_version}"
        )
    })
}

/// Decodes UTF-16 if the bytes start with its byte-order mark, and otherwise UTF-8.
fn decode(bytes: &[u8]) -> Option<String> {
    let (to_code_unit, body): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, body @ ..] => (u16::from_le_bytes, body),
        [0xfe, 0xff, body @ ..] => (u16::from_be_bytes, body),
        _ => return String::from_utf8(bytes.into()).ok(),
    };
    let (byte_pairs, _) = body.as_chunks();
    let code_units: Vec<_> = byte_pairs.iter().copied().map(to_code_unit).collect();
    String::from_utf16(&code_units).ok()
}

/// Adds a document to `objects`, or its items if it is a List. An empty document adds nothing.
fn collect_objects(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    if document.is_null() {
        return Ok(());
    }
    let kind = document["kind"].as_str().unwrap_or_default();
    ensure!(
        !kind.is_empty() && document["apiVersion"].is_string(),
        "object {} has no apiVersion or no kind",
        objects.len() + 1
    );
    if let Some(item_kind) = kind.strip_suffix("List").map(str::to_owned)
        && let Value::Array(items) = document["items"].take()
    {
        for mut item in items {
            // In a list from the API, such as a DeploymentList, the items do not repeat their type.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                item["kind"] = item_kind.as_str().into();
                item["apiVersion"] = document["apiVersion"].clone();
            }
            collect_objects(item, objects)?;
        }
    } else {
        objects.push(without_absent_fields(&document));
    }
    Ok(())
}

/// Drops the fields that are null, except within a WebApp's patches, where a null removes a child's field.
fn without_absent_fields(document: &Value) -> Value {
    let mut object = flotilla_crds::without_nulls(document.clone());
    if document["kind"] != "WebApp" {
        return object;
    }
    let count = |list: Option<&Value>| list.and_then(Value::as_array).map_or(0, Vec::len);
    let overrides =
        (0..count(document.pointer("/spec/overrides"))).map(|index| format!("/spec/overrides/{index}"));
    for layer in overrides.chain(["/spec".into()]) {
        for index in 0..count(document.pointer(&format!("{layer}/patches"))) {
            let pointer = format!("{layer}/patches/{index}/patch");
            if let (Some(patch), Some(original)) = (object.pointer_mut(&pointer), document.pointer(&pointer))
            {
                patch.clone_from(original);
            }
        }
    }
    object
}
