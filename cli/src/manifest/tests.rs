//! Tests that manifests are parsed as kubectl parses them, and within limits.

use serde_json::json;

use super::{ParsedManifest, parse};

const HEADER: &str = "apiVersion: v1\nkind: A\n";

fn parse_text(text: &str) -> ParsedManifest {
    parse(text.as_bytes()).unwrap()
}

fn parse_error(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn every_encoding_and_syntax_gives_the_same_objects() {
    let object =
        |kind| json!({"apiVersion": "v1", "kind": kind, "mode": 420, "enabled": true, "text": "東\n"});
    let expected = [object("A"), object("B")];
    let body = "apiVersion: v1\nmode: 0644\nenabled: yes\ntext: |\n  東\n";
    let yaml = format!("# comment\n---\nkind: A\n{body}---\n---\n# empty\n---\nkind: B\n{body}...\n");
    let list_with_anchors = "apiVersion: v1\nkind: List\nitems:\n- &a {apiVersion: v1, kind: A, mode: 420, enabled: true, text: \"東\\n\"}\n- <<: *a\n  kind: B\n";
    for bytes in [
        yaml.clone().into_bytes(),
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).into_bytes(),
        format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        yaml.replace("kind:", "\u{feff}kind:").into_bytes(),
        list_with_anchors.into(),
        format!("{:#}\n{}", expected[0], expected[1]).into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": expected}).to_string().into_bytes(),
    ] {
        assert_eq!(parse(&bytes).unwrap().objects, expected, "{}", String::from_utf8_lossy(&bytes));
    }
}

/// Each expected value is what kubectl 1.34 gives.
#[test]
fn keys_merges_and_numbers_are_read_as_kubectl_reads_them() {
    for (yaml, expected, should_warn) in [
        ("{a: 1, a: 2}", json!({"a": 2}), true),
        ("{a: {b: 1}, a: {c: 2}}", json!({"a": {"c": 2}}), true),
        ("{<<: *one, a: 3}", json!({"a": 3, "b": 1}), false),
        ("{a: 3, <<: *one}", json!({"a": 1, "b": 1}), true),
        ("{<<: [*one, *two]}", json!({"a": 1, "b": 1}), false),
        ("{<<: *one, <<: *two}", json!({"a": 2, "b": 1}), false),
        ("{1: a, on: b, 0x10: c, 'n': d}", json!({"1": "a", "true": "b", "16": "c", "n": "d"}), false),
        ("[3.0, 1e3, 1.10, 017, 1_000, 1:30]", json!([3, 1000, 1.1, 15, 1000, "1:30"]), false),
    ] {
        let parsed =
            parse_text(&format!("{HEADER}one: &one {{a: 1, b: 1}}\ntwo: &two {{a: 2}}\nx: {yaml}\n"));
        assert_eq!(parsed.objects[0]["x"], expected, "{yaml}");
        let has_warning = parsed.warnings.iter().any(|warning| warning.contains("sets x.a more than once"));
        assert_eq!(has_warning, should_warn, "{yaml}");
    }
    let parsed = parse_text(&HEADER.repeat(2));
    assert!(parsed.objects.len() == 1 && parsed.warnings[0].contains("is a --- missing?"));
}

#[test]
fn a_typo_in_a_flotilla_kind_or_api_version_gets_a_warning() {
    for (api_version, kind, expected_warnings) in [
        ("flotilla.dev/v1alpha1", "WebApp", 0),
        ("apps/v1", "Deployment", 0),
        ("flotilla.dev/v1alpha1", "Webapp", 1),
        ("flotilla.dev/v1", "WebApp", 1),
        ("flotila.dev/v1alpha1", "MemberCluster", 1),
    ] {
        let text = format!("apiVersion: {api_version}\nkind: {kind}");
        assert_eq!(parse_text(&text).warnings.len(), expected_warnings, "{text}");
    }
}

#[test]
fn the_items_of_a_typed_list_get_its_type() {
    let list = r#"{"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [{"spec": {}}]}"#;
    assert_eq!(
        parse_text(list).objects,
        [json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {}})]
    );
}

#[test]
fn many_documents_aliases_and_comments_are_read() {
    assert_eq!(parse_text(&format!("---\n{HEADER}").repeat(5000)).objects.len(), 5000);
    let text = format!("{HEADER}a: &a 1\nx:\n-\n{}  [{}]\n", "# a comment\n".repeat(100), "*a,".repeat(150));
    assert_eq!(parse_text(&text).objects[0]["x"], json!([vec![1; 150]]));
}

#[test]
fn the_error_for_a_file_over_a_limit_names_that_limit() {
    let wide = format!("a: &a [{}]\nb: [{}]", "[],".repeat(2000), "*a,".repeat(2000));
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(300));
    let deep = format!("a: {}{}", "[".repeat(130), "]".repeat(130));
    for (body, limit) in [(wide, "2 million values"), (long, "256 MiB of text"), (deep, "120 levels")] {
        // The command parses on its main thread, whose stack is larger than a test's.
        let thread = std::thread::Builder::new().stack_size(8 << 20);
        let error = thread.spawn(move || parse_error(&format!("{HEADER}{body}"))).unwrap().join().unwrap();
        assert!(error.contains(limit), "{error}");
    }
}

#[test]
fn the_error_for_an_invalid_manifest_says_where_the_mistake_is() {
    assert!(parse_error("kind: A\n  b: [").contains("line 2"));
    assert!(parse_error("kind: A\ncommit: 12e4567").contains("line 2 has a number"));
    assert_eq!(parse_error("just text"), "object 1 has no apiVersion or no kind");
}

#[test]
fn a_null_is_dropped_unless_it_is_in_a_patch_of_a_web_app() {
    let layer = json!({"image": null, "patches": [{"kind": "Service", "name": null, "patch": {"spec": {"type": null}}}]});
    let mut app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "spec": layer});
    app["spec"]["overrides"] = json!([layer]);
    let patches = json!([{"kind": "Service", "patch": {"spec": {"type": null}}}]);
    let expected = json!({"patches": patches, "overrides": [{"patches": patches}]});
    assert_eq!(parse_text(&app.to_string()).objects[0]["spec"], expected);
}
