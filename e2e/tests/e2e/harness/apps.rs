//! Creates, changes and deletes the WebApps in a test's namespace, and waits on their status.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use super::{
    fleet::TestFleet,
    objects::{condition, field, items, web_app, web_apps_path},
};

impl TestFleet {
    pub fn apps_path(&self) -> String {
        web_apps_path(&self.namespace)
    }

    pub fn app_path(&self, app: &str) -> String {
        format!("{}/{app}", self.apps_path())
    }

    /// Returns a WebApp, or null if it does not exist.
    pub fn app(&self, app: &str) -> Result<Value> {
        self.cluster.get(&self.app_path(app))
    }

    pub fn app_status(&self, app: &str) -> Result<Value> {
        Ok(self.app(app)?["status"].take())
    }

    /// Creates a WebApp. Unless `spec` sets them, its image is `APP:1` and its placement is all clusters.
    pub fn create_app(&self, app: &str, spec: impl Into<Value>) -> Result<()> {
        let mut full_spec = json!({"image": format!("{app}:1"), "placement": {"all": true}});
        full_spec.as_object_mut().unwrap().extend(spec.into().as_object().cloned().unwrap_or_default());
        self.cluster.create(&self.apps_path(), &web_app(app, full_spec)).map(drop)
    }

    /// Creates a WebApp, and waits until it is Ready.
    pub fn deploy(&self, app: &str, spec: impl Into<Value>) -> Result<()> {
        self.create_app(app, spec)?;
        self.wait_until_ready(app).map(drop)
    }

    /// Deploys apps with the default spec, one after another.
    pub fn deploy_each(&self, apps: &[&str]) -> Result<()> {
        apps.iter().try_for_each(|app| self.deploy(app, json!({})))
    }

    /// Applies a merge patch to a WebApp's spec.
    pub fn patch_app(&self, app: &str, patch: impl Into<Value>) -> Result<()> {
        self.cluster.patch(&self.app_path(app), &json!({"spec": patch.into()}))
    }

    pub fn set_image(&self, app: &str, image: &str) -> Result<()> {
        self.patch_app(app, json!({"image": image}))
    }

    /// Patches a WebApp's spec, waits until the new spec is Ready, and returns the status.
    pub fn roll_out(&self, app: &str, patch: impl Into<Value>) -> Result<Value> {
        self.patch_app(app, patch)?;
        self.wait_until_ready(app)
    }

    /// Deletes a WebApp, and waits until it has gone from the management cluster.
    pub fn delete_app(&self, app: &str) -> Result<()> {
        self.cluster.delete(&self.app_path(app))?;
        wait::until_equal(&format!("{app} to be deleted"), Value::Null, || self.app(app))
    }

    /// Waits until the app's current spec is Ready, and returns the status.
    pub fn wait_until_ready(&self, app: &str) -> Result<Value> {
        self.wait_for_reason(app, "Ready")
    }

    /// Waits until the Ready condition has this reason for the app's current spec, and returns the status.
    pub fn wait_for_reason(&self, app: &str, reason: &str) -> Result<Value> {
        self.wait_for_ready_condition(&self.app_path(app), reason)
    }

    pub fn wait_until_all_ready(&self) -> Result<()> {
        wait::until_none_left("every app to be Ready", || {
            let table = self.kubectl(&["get", "webapps", "--no-headers"])?;
            Ok(table.lines().filter(|row| row.split_whitespace().all(|cell| cell != "Ready")).count())
        })
    }

    /// Waits until the field at a JSON pointer into the app's status has this value.
    pub fn wait_for_status(&self, app: &str, pointer: &str, expected: impl Into<Value>) -> Result<()> {
        wait::until_equal(&format!("status{pointer} of {app}"), expected.into(), || {
            Ok(field(&self.app_status(app)?, pointer))
        })
    }

    /// Waits until one of the app's conditions has this reason. Null stands for an absent condition.
    pub fn wait_for_condition(
        &self,
        app: &str,
        condition_type: &str,
        reason: impl Into<Value>,
    ) -> Result<()> {
        wait::until_equal(&format!("the {condition_type} condition of {app}"), reason.into(), || {
            Ok(condition(&self.app_status(app)?, condition_type)["reason"].clone())
        })
    }

    /// Waits until `status.clusters` is as given. Each entry is `NAME STATE` or `NAME STATE REASON`, worst first.
    pub fn wait_for_cluster_states(&self, app: &str, expected: &[&str]) -> Result<()> {
        let summarize = |entry: &Value| {
            let words = ["name", "state", "reason"].into_iter().filter_map(|key| entry[key].as_str());
            words.collect::<Vec<_>>().join(" ")
        };
        wait::until_equal(&format!("the clusters of {app}"), expected, || {
            Ok(items(&self.app_status(app)?["clusters"]).iter().map(summarize).collect::<Vec<_>>())
        })
    }

    /// Waits for a Warning Event about the app that contains `phrase`, and returns its message.
    pub fn wait_for_warning(&self, app: &str, phrase: &str) -> Result<String> {
        let selector = format!("type=Warning,involvedObject.name={app}");
        let path = format!("/api/v1/namespaces/{}/events?fieldSelector={selector}", self.namespace);
        wait::until(&format!("a warning that contains {phrase:?}"), || {
            let events = self.cluster.get(&path)?;
            let messages: Vec<_> =
                items(&events["items"]).iter().filter_map(|event| event["message"].as_str()).collect();
            let matching = messages.iter().find(|message| message.contains(phrase));
            matching.map(ToString::to_string).with_context(|| format!("there are only {messages:?}"))
        })
    }
}
