//! Reads manifests as kubectl does: YAML or JSON, any number of documents, Lists opened, and folders.

use std::{fs, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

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
    parse(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    let text =
        decode(bytes).context("it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    let as_json = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let documents = as_json.or_else(|_| {
        // Kubernetes reads YAML 1.1, where a file mode such as 0644 is octal.
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false };
        serde_saphyr::from_str_multiple_with_options::<Value, Vec<_>>(text, options)
            .map_err(|error| anyhow!("{error}"))
    })?;
    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|document| flatten(document, &mut objects))?;
    Ok(objects)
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
    if kind.ends_with("List")
        && let Value::Array(items) = document["items"].take()
    {
        return items.into_iter().try_for_each(|item| flatten(item, objects));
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
            anchors.into(),
            format!("{:#}\n{}", expected[0], expected[1]).into_bytes(),
            json!({"apiVersion": "v1", "kind": "List", "items": expected}).to_string().into_bytes(),
        ] {
            assert_eq!(parse(&bytes).unwrap(), expected, "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn what_is_no_manifest_is_refused_with_the_place() {
        assert!(parse(b"kind: A\n  b: [").unwrap_err().to_string().contains("line 2"));
        assert_eq!(parse(b"just text").unwrap_err().to_string(), "object 1 has no apiVersion or no kind");
    }
}
