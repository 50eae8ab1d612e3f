//! The list of an app's children, and the steps that finish them.

use std::collections::BTreeSet;

use flotilla_crds::without_nulls;
use flotilla_proto::{GroupKind, tenancy};
use serde_json::Value;

use super::{builder::ChildBuilder, objects::describe, patches, registry, secrets::SecretDelivery};

impl ChildBuilder<'_> {
    /// Returns all the children, each after those that it depends on. The hooks' Jobs are among them, and
    /// the user's `objects` come last.
    pub(super) fn children(&self, delivery: &mut SecretDelivery) -> Result<Vec<Value>, String> {
        let (config_maps, pod_spec) = self.config_maps_and_pod_spec()?;
        let (services, routes) = self.services_and_routes()?;

        let mut children = Vec::from_iter(self.service_account());
        children.extend(config_maps);
        let secrets_index = children.len();
        children.extend(services);
        children.push(self.deployment(pod_spec.clone()));
        children.extend(self.workers(&pod_spec)?);
        children.extend(routes);
        children.extend(self.autoscaler()?);
        children.extend(self.disruption_budget());
        children.extend(self.cron_jobs(&pod_spec)?);
        children.extend(self.hook_jobs(&pod_spec)?);
        for child in &mut children {
            *child = without_nulls(child.take());
            drop_empty_lists(child);
        }
        let generated_count = children.len();
        children.extend(self.user_objects()?);

        // Patches come first, so that an image or a Secret which a patch names is treated like any other.
        patches::apply(self.spec.patches.as_deref().unwrap_or_default(), &mut children, self.app)?;
        if let Some(mirror) = &self.registry {
            registry::mirror_images(&mut children, mirror, self.version);
        }
        let generated = &mut children[..generated_count];
        generated.iter_mut().filter_map(registry::pod_spec_of).for_each(set_service_account_alias);
        let secrets = delivery.deliver(self, generated)?;
        children.splice(secrets_index..secrets_index, secrets.into_iter().map(without_nulls));

        self.check_final(&children)?;
        Ok(children)
    }

    fn check_final(&self, children: &[Value]) -> Result<(), String> {
        let mut ids = BTreeSet::new();
        for child in children {
            tenancy::check_child(child, self.app).map_err(|error| format!("{} {error}", describe(child)))?;
            if !ids.insert((GroupKind::of(child), child["metadata"]["name"].as_str())) {
                return Err(format!(
                    "the app has {} twice; rename one, or change the one that Flotilla renders through patches",
                    describe(child)
                ));
            }
        }
        Ok(())
    }
}

/// In a server-side apply, an empty list would take ownership of the field from other managers.
fn drop_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(drop_empty_lists);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_lists),
        _ => {}
    }
}

/// The API server fills in the deprecated `serviceAccount`. Unless Flotilla manages it too, the server would copy it
/// back when `serviceAccountName` is removed.
fn set_service_account_alias(pod_spec: &mut Value) {
    if let Some(name) = pod_spec.get("serviceAccountName").cloned() {
        pod_spec["serviceAccount"] = name;
    }
}
