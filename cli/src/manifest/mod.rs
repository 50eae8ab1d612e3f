//! Reads manifests as kubectl does: YAML or JSON, any number of documents, Lists opened, and folders.

mod document;

use std::{fs, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use flotilla_crds::WebApp;
use flotilla_planner::words::some_of;
use kube::Resource;
use serde_json::Value;

use crate::output;

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<Value>> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    } else if path.is_dir() {
        let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.retain(|file| {
            file.is_file()
                && file
                    .extension()
                    .is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known))
        });
        files.sort();
        return Ok(files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?.concat());
    } else {
        bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let (objects, warnings) =
        parse_with_warnings(&bytes).with_context(|| format!("cannot read {}", path.display()))?;
    warnings.iter().for_each(|warning| output::note(&format!("warning: {}: {warning}", path.display())));
    Ok(objects)
}

#[cfg(test)]
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    Ok(parse_with_warnings(bytes)?.0)
}

fn parse_with_warnings(bytes: &[u8]) -> Result<(Vec<Value>, Vec<String>)> {
    let text =
        decode(bytes).context("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")?;
    // Files that were joined with `---` between them may each bring a byte-order mark.
    let text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    let (mut objects, mut warnings) = (Vec::new(), Vec::new());
    for document in document::parse_all(&text)? {
        let number = objects.len() + 1;
        if document.repeated.iter().any(|path| path == "kind") {
            warnings.push(format!(
                "object {number} has two kinds, and as with kubectl only the last counts; is a --- missing?"
            ));
        } else if !document.repeated.is_empty() {
            warnings.push(format!(
                "object {number} sets {} more than once, and as with kubectl the last value counts",
                some_of(&document.repeated)
            ));
        }
        flatten(document.value, &mut objects)?;
    }
    warnings.extend(
        objects
            .iter()
            .zip(1..)
            .filter_map(|(object, number)| Some(format!("object {number} {}", mistyped(object)?))),
    );
    Ok((objects, warnings))
}

/// Commands pass over other kinds, so a slip in one of Flotilla's own would otherwise go unnoticed.
fn mistyped(object: &Value) -> Option<String> {
    let (version, kind) = (object["apiVersion"].as_str()?, object["kind"].as_str()?);
    let (own_version, own_kinds) = (WebApp::api_version(&()), ["WebApp", "MemberCluster"]);
    let looks_like_ours = version.to_lowercase().starts_with(&*WebApp::group(&()))
        || own_kinds.iter().any(|own| own.eq_ignore_ascii_case(kind.trim()));
    (looks_like_ours && !(version == own_version && own_kinds.contains(&kind))).then(|| {
        format!("is a {kind:?} of {version:?}, and this release knows only WebApp and MemberCluster of {own_version}")
    })
}

fn decode(bytes: &[u8]) -> Option<String> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return String::from_utf8(bytes.into()).ok(),
    };
    String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
}

fn flatten(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    if document.is_null() {
        return Ok(());
    }
    let (number, kind) = (objects.len() + 1, document["kind"].as_str().unwrap_or_default());
    ensure!(
        !kind.is_empty() && document["apiVersion"].is_string(),
        "object {number} has no apiVersion or no kind"
    );
    if let Some(item_kind) = kind.strip_suffix("List").map(str::to_owned)
        && let Value::Array(items) = document["items"].take()
    {
        return items.into_iter().try_for_each(|mut item| {
            // In a list from the API, such as a DeploymentList, the items do not repeat their type.
            if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
                (item["kind"], item["apiVersion"]) =
                    (item_kind.as_str().into(), document["apiVersion"].clone());
            }
            flatten(item, objects)
        });
    }
    objects.push(flotilla_crds::without_nulls(document));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_of_saving_the_same_objects_reads_the_same() {
        let object =
            |kind| json!({"apiVersion": "v1", "kind": kind, "mode": 420, "enabled": true, "text": "東\n"});
        let expected = [object("A"), object("B")];
        let body = "apiVersion: v1\nmode: 0644\nenabled: yes\ntext: |\n  東\n";
        let yaml = format!("# comment\n---\nkind: A\n{body}---\n---\n# empty\n---\nkind: B\n{body}...\n");
        let anchors = "apiVersion: v1\nkind: List\nitems:\n- &a {apiVersion: v1, kind: A, mode: 420, enabled: true, text: \"東\\n\"}\n- <<: *a\n  kind: B\n";
        for bytes in [
            yaml.clone().into_bytes(),
            format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
            format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            yaml.replace("kind:", "\u{feff}kind:").into_bytes(),
            anchors.into(),
            format!("{:#}\n{}", expected[0], expected[1]).into_bytes(),
            json!({"apiVersion": "v1", "kind": "List", "items": expected}).to_string().into_bytes(),
        ] {
            assert_eq!(parse(&bytes).unwrap(), expected, "{}", String::from_utf8_lossy(&bytes));
        }
    }

    const HEAD: &str = "apiVersion: v1\nkind: A\n";

    /// Each expected value is what kubectl 1.34 gives.
    #[test]
    fn keys_merges_and_numbers_are_read_as_kubectl_reads_them() {
        for (yaml, expected, warns) in [
            ("{a: 1, a: 2}", json!({"a": 2}), true),
            ("{a: {b: 1}, a: {c: 2}}", json!({"a": {"c": 2}}), true),
            ("{<<: *one, a: 3}", json!({"a": 3, "b": 1}), false),
            ("{a: 3, <<: *one}", json!({"a": 1, "b": 1}), true),
            ("{<<: [*one, *two]}", json!({"a": 1, "b": 1}), false),
            ("{<<: *one, <<: *two}", json!({"a": 2, "b": 1}), false),
            ("{1: a, on: b, 0x10: c, 'n': d}", json!({"1": "a", "true": "b", "16": "c", "n": "d"}), false),
            ("[3.0, 1e3, 1.10, 017, 1_000, 1:30]", json!([3, 1000, 1.1, 15, 1000, "1:30"]), false),
        ] {
            let text = format!("{HEAD}one: &one {{a: 1, b: 1}}\ntwo: &two {{a: 2}}\nx: {yaml}\n");
            let (objects, warnings) = parse_with_warnings(text.as_bytes()).unwrap();
            assert_eq!(objects[0]["x"], expected, "{yaml}");
            assert_eq!(
                warnings.iter().any(|warning| warning.contains("sets x.a more than once")),
                warns,
                "{yaml}"
            );
        }
        let (objects, warnings) = parse_with_warnings(HEAD.repeat(2).as_bytes()).unwrap();
        assert!(objects.len() == 1 && warnings[0].contains("is a --- missing?"));
    }

    #[test]
    fn a_slip_in_one_of_flotillas_own_types_gets_a_warning() {
        for (version, kind, warnings) in [
            ("flotilla.dev/v1alpha1", "WebApp", 0),
            ("apps/v1", "Deployment", 0),
            ("flotilla.dev/v1alpha1", "Webapp", 1),
            ("flotilla.dev/v1", "WebApp", 1),
            ("flotila.dev/v1alpha1", "MemberCluster", 1),
        ] {
            let text = format!("apiVersion: {version}\nkind: {kind}");
            assert_eq!(parse_with_warnings(text.as_bytes()).unwrap().1.len(), warnings, "{text}");
        }
    }

    #[test]
    fn the_items_of_a_typed_list_get_its_type() {
        let list = br#"{"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [{"spec": {}}]}"#;
        assert_eq!(
            parse(list).unwrap(),
            [json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {}})]
        );
    }

    #[test]
    fn many_documents_aliases_and_comments_are_read() {
        assert_eq!(parse(format!("---\n{HEAD}").repeat(5000).as_bytes()).unwrap().len(), 5000);
        let text =
            format!("{HEAD}a: &a 1\nx:\n-\n{}  [{}]\n", "# a comment\n".repeat(100), "*a,".repeat(150));
        assert_eq!(parse(text.as_bytes()).unwrap()[0]["x"], json!([vec![1; 150]]));
    }

    #[test]
    fn a_file_over_a_limit_is_refused_with_that_limit() {
        let wide = format!("a: &a [{}]\nb: [{}]", "[],".repeat(2000), "*a,".repeat(2000));
        let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(300));
        let deep = format!("a: {}{}", "[".repeat(130), "]".repeat(130));
        for (body, limit) in [(wide, "2 million values"), (long, "256 MiB of text"), (deep, "120 levels")] {
            // The command parses on its main thread, whose stack is larger than a test's.
            let read = move || parse(format!("{HEAD}{body}").as_bytes()).unwrap_err().to_string();
            let error = std::thread::Builder::new().stack_size(8 << 20).spawn(read).unwrap().join().unwrap();
            assert!(error.contains(limit), "{error}");
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_the_place() {
        assert!(parse(b"kind: A\n  b: [").unwrap_err().to_string().contains("line 2"));
        assert!(parse(b"kind: A\ncommit: 12e4567").unwrap_err().to_string().contains("line 2 has a number"));
        assert_eq!(parse(b"just text").unwrap_err().to_string(), "object 1 has no apiVersion or no kind");
    }
}
