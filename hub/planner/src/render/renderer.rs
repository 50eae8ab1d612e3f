//! Renders each distinct child set once, however many clusters and reconciles use it.

use flotilla_crds::blocks::StringMap;
use flotilla_proto::{AppId, ChildSet, ClusterName, Digest, MAX_CHILD_SET_BYTES, annotation, main_image};
use serde_json::{Value, json};

use super::{
    builder::ChildBuilder,
    cache::{RenderCache, RenderKey},
    capabilities,
    hooks::HookObjects,
    overrides,
    rendered::{RenderResult, Rendered},
    secret_values::{SecretValue, SecretValues},
    secrets::SecretDelivery,
    usage,
};
use crate::{
    format,
    model::Share,
    revision::{Revision, variables},
};

/// What to render: one revision for one cluster.
#[derive(Clone, Copy)]
pub(crate) struct RenderTarget<'a> {
    pub revision: &'a Revision,
    pub share: Share,
    pub cluster: &'a ClusterName,
    pub labels: &'a StringMap,
    /// The child set that a rollback would return to. Its Secrets stay on the member, because the hub may lose their
    /// sources in the meantime.
    pub rollback: Option<&'a Rendered>,
    /// The names of the CronJobs that run on other clusters instead.
    pub omitted_cron_jobs: &'a [String],
}

pub(crate) struct Renderer<'a> {
    pub app: &'a AppId,
    pub adopt: bool,
    pub secrets: SecretValues<'a>,
    pub cache: &'a RenderCache,
}

struct Built {
    rendered: Rendered,
    children: ChildSet,
    hooks: Option<HookObjects>,
}

impl Renderer<'_> {
    /// Once the cache's allowance is spent, this postpones the target and returns an error.
    pub fn render(&self, target: RenderTarget) -> RenderResult {
        let key = self.key(target);
        if let Some(result) = self.cache.get(&key) {
            return result;
        }
        if self.cache.is_allowance_spent() {
            self.cache.postpone([(target.cluster.clone(), target.share)]);
            return Err("it is not rendered yet".into());
        }
        let result = self.build(target, &key.overrides).map(|built| built.rendered);
        self.cache.insert(key, result)
    }

    /// Returns the children from the cache if it kept them, and otherwise renders them regardless of the allowance.
    pub fn children(&self, target: RenderTarget) -> Result<ChildSet, String> {
        let key = self.key(target);
        let cached = self.cache.get(&key).transpose()?;
        if let Some(children) = cached.as_ref().and_then(|rendered| rendered.children.clone()) {
            return Ok(children);
        }
        let Built { rendered, children, .. } = self.build(target, &key.overrides)?;
        if cached.is_none() {
            self.cache.insert(key, Ok(rendered))?;
        }
        Ok(children)
    }

    /// Renders again, regardless of the allowance, because the cache keeps only a summary of these.
    pub fn hook_objects(&self, target: RenderTarget) -> Result<Option<HookObjects>, String> {
        self.build(target, &self.key(target).overrides).map(|built| built.hooks)
    }

    fn key(&self, target: RenderTarget) -> RenderKey {
        let RenderTarget { revision, share, cluster, labels, rollback, omitted_cron_jobs } = target;
        let value = |name: &String| variables::value(name, cluster, labels).map(str::to_owned);
        let hash = |name: &String| {
            let name = variables::expand(name, cluster, labels).ok()?;
            self.secrets.get(revision.hash(), &name).map(SecretValue::cache_key)
        };
        RenderKey {
            revision: revision.hash(),
            replicas: share.replicas,
            max_replicas: share.max_replicas,
            overrides: overrides::overrides_for(&revision.spec, cluster, labels),
            variables: revision.variables.iter().map(value).collect(),
            secrets: revision.secrets.iter().map(hash).collect(),
            rollback_secrets: rollback
                .map(|rollback| (rollback.secret_copies.clone(), rollback.secrets.clone())),
            omitted_cron_jobs: omitted_cron_jobs.to_vec(),
            adopt: self.adopt,
        }
    }

    fn build(&self, target: RenderTarget, overrides: &[usize]) -> Result<Built, String> {
        let RenderTarget { revision, share, cluster, labels, rollback, omitted_cron_jobs } = target;
        // A rendering that fails has taken time too, so the revision's size is charged first.
        self.cache.spend(revision.bytes);
        let (spec, registry) = overrides::apply(revision, overrides, cluster, labels)?;
        let builder = ChildBuilder { app: self.app, spec, registry, share, version: revision.renderer };
        let mut delivery = SecretDelivery::new(&self.secrets, revision.hash());
        let mut children = builder.children(&mut delivery)?;

        let capabilities = capabilities::required(&builder.spec, &children);
        let routing = routing_hash(&children);
        let main = of_kind(&children, "Deployment").find(|child| child["metadata"]["name"] == *self.app.name);
        let pod_spec = main.map(|deployment| &deployment["spec"]["template"]["spec"]);
        let image =
            pod_spec.and_then(|pod| main_image(pod, Some(builder.spec.container_name()))).map(String::from);
        let secret_copies: Vec<_> = of_kind(&children, "Secret")
            .filter(|secret| secret["apiVersion"] == "v1")
            .filter_map(|secret| secret["metadata"]["name"].as_str().map(str::to_owned))
            .collect();
        let mut secrets = rollback.map(|rollback| rollback.secrets.clone()).unwrap_or_default();
        secrets.extend(delivery.used.clone());
        let for_rollback = rollback.iter().flat_map(|rollback| &rollback.secret_copies);
        let mut kept_secrets: Vec<_> = for_rollback
            .filter(|name| !secret_copies.contains(name))
            .map(|name| builder.kept_secret(name))
            .collect();

        for child in children.iter_mut().chain(&mut kept_secrets).filter(|_| self.adopt) {
            child["metadata"]["annotations"][annotation::ADOPT] = json!("true");
        }
        let hooks = HookObjects::extract(&mut children, builder.spec.objects.as_ref().map_or(0, Vec::len));
        let hook_summary = hooks.as_ref().map(HookObjects::summary);
        children.extend(kept_secrets);

        // These go last, so that whether a child set renders, and what it needs, is the same wherever the jobs run.
        let is_omitted = |child: &mut Value| {
            (child["apiVersion"] == "batch/v1" && child["kind"] == "CronJob")
                && omitted_cron_jobs.iter().any(|name| child["metadata"]["name"] == *name)
        };
        let omitted_bytes: usize =
            children.extract_if(.., is_omitted).map(|child| child.to_string().len() + 1).sum();

        let usage = usage::of(&children);
        let children = ChildSet::new(children);
        let (digest, bytes) = (children.digest(), children.json().len());
        let full_bytes = bytes + omitted_bytes + hook_summary.map_or(0, |hooks| hooks.job_bytes);
        self.cache.spend(full_bytes.saturating_sub(revision.bytes));
        if full_bytes > MAX_CHILD_SET_BYTES {
            let error = delivery.explain_size(full_bytes);
            return Err(
                error.unwrap_or_else(|| format::too_large("the child set", full_bytes, MAX_CHILD_SET_BYTES))
            );
        }
        let rendered = Rendered {
            digest,
            bytes,
            children: Some(children.clone()),
            capabilities,
            secrets,
            secret_copies,
            routing,
            image,
            hooks: hook_summary,
            usage,
        };
        Ok(Built { rendered, children, hooks })
    }
}

fn of_kind<'a>(children: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    children.iter().filter(move |child| child["kind"] == kind)
}

fn routing_hash(children: &[Value]) -> Option<Digest> {
    let routes: Vec<_> = of_kind(children, "HTTPRoute").map(|route| &route["spec"]).collect();
    let services: Value = of_kind(children, "Service")
        .map(|service| json!([service["metadata"]["name"], service["spec"]]))
        .collect();
    (!routes.is_empty()).then(|| Digest::of(json!([routes, services]).to_string()))
}
