//! The list of an app's children.

use serde_json::Value;

use super::{builder::ChildBuilder, secrets::SecretDelivery};

impl ChildBuilder<'_> {
    /// Returns all the children, each after those that it depends on.
    pub(super) fn children(&self, delivery: &mut SecretDelivery) -> Result<Vec<Value>, String> {
        let (config_maps, mut pod_spec) = self.config_maps_and_pod_spec()?;
        let (services, mut routes) = self.services_and_routes()?;
        let secrets = delivery.deliver(self, &mut pod_spec, &mut routes);

        let mut children = Vec::new();
        children.extend(self.service_account());
        children.extend(config_maps);
        children.extend(secrets);
        children.extend(services);
        children.push(self.deployment(pod_spec));
        children.extend(routes);
        children.extend(self.autoscaler()?);
        children.extend(self.disruption_budget());
        Ok(children)
    }
}
