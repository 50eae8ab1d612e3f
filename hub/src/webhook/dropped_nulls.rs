//! Warns when client-side `kubectl apply` has dropped a `null` from a patch, which then removes nothing.

use kube::core::DynamicObject;
use serde_json::Value;

/// The manifest as the user wrote it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Returns a warning about the first dropped null, if there is one.
pub(super) fn warning(app: &DynamicObject) -> Option<String> {
    let applied: Value = serde_json::from_str(app.metadata.annotations.as_ref()?.get(LAST_APPLIED)?).ok()?;
    let (written, received) = (&applied["spec"], &app.data["spec"]);
    let overrides = items(&written["overrides"]).zip(items(&received["overrides"])).enumerate();
    let overrides = overrides.map(|(index, layers)| (format!("spec.overrides[{index}]"), layers));
    let path = [("spec".to_owned(), (written, received))].into_iter().chain(overrides).find_map(
        |(path, (written, received))| {
            let mut patches = items(&written["patches"]).zip(items(&received["patches"])).enumerate();
            patches.find_map(|(index, (written, received))| {
                Some(format!(
                    "{path}.patches[{index}].patch{}",
                    dropped_null(&written["patch"], &received["patch"])?
                ))
            })
        },
    )?;
    let path: String = path.escape_debug().take(140).collect();
    Some(format!(
        "kubectl apply dropped the null at {path}, so it removes nothing; write {{$patch: delete}} in its place"
    ))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the path of a field that is null in `written` and absent from `received`.
fn dropped_null(written: &Value, received: &Value) -> Option<String> {
    match (written, received) {
        (Value::Object(written), Value::Object(received)) => written.iter().find_map(|(key, field)| {
            let rest = match received.get(key) {
                Some(kept) => dropped_null(field, kept),
                None => field.is_null().then(String::new),
            };
            Some(format!(".{key}{}", rest?))
        }),
        _ => (items(written).zip(items(received)).enumerate()).find_map(|(index, (written, received))| {
            Some(format!("[{index}]{}", dropped_null(written, received)?))
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn warning_for(written: &Value, received: &Value) -> Option<String> {
        let app = |patch| json!({"overrides": [{"patches": [{"kind": "Deployment", "patch": patch}]}]});
        let metadata = json!({"annotations": {LAST_APPLIED: json!({"spec": app(written)}).to_string()}});
        warning(&serde_json::from_value(json!({"metadata": metadata, "spec": app(received)})).unwrap())
    }

    #[test]
    fn only_a_null_that_did_not_arrive_gets_a_warning() {
        let written = json!({"containers": [{"name": "app", "readinessProbe": null}]});
        let warning = warning_for(&written, &json!({"containers": [{"name": "app"}]})).unwrap();
        assert!(
            warning.contains("at spec.overrides[0].patches[0].patch.containers[0].readinessProbe,"),
            "{warning}"
        );
        assert_eq!(warning_for(&written, &written), None);
        assert_eq!(warning_for(&written, &json!({"containers": "edited since"})), None);
    }
}
