//! Reads and edits WebApps, sends requests to the hub about them, and waits for the hub to respond.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_crds::{APPROVED_BY, Request, Stored, WebApp};
use flotilla_planner::format::command;
use flotilla_proto::AppId;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};

use super::{
    api_client::{ApiClient, patch_params, post_params},
    errors,
    watch_cache::WatchCache,
};
use crate::{app::WebAppExt, view::terminal};

/// How long to wait for the hub to observe an edit or handle a request. It is long enough for a change of leader.
const HUB_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_EDIT_ATTEMPTS: usize = 20;

impl ApiClient {
    /// Returns the API for the WebApps in the command's namespace.
    pub fn apps_api(&self) -> Api<Stored<WebApp>> {
        Api::default_namespaced(self.kube())
    }

    /// Returns the API for the WebApps in all namespaces.
    pub fn all_apps_api(&self) -> Api<Stored<WebApp>> {
        Api::all(self.kube())
    }

    pub async fn list_all_apps(&self) -> Result<Vec<Stored<WebApp>>> {
        self.list_apps(true).await
    }

    /// Lists the WebApps of every namespace, or else of the command's.
    pub async fn list_apps(&self, all_namespaces: bool) -> Result<Vec<Stored<WebApp>>> {
        let api = if all_namespaces { self.all_apps_api() } else { self.apps_api() };
        Ok(self.call("list the WebApps", api.list(&ListParams::default())).await?.items)
    }

    /// Fails with the cause if the WebApps cannot be listed. Call it before starting a watch, which would only retry.
    pub async fn ensure_apps_listable(&self, api: &Api<Stored<WebApp>>) -> Result<()> {
        self.call("list the WebApps", api.list(&ListParams::default().limit(1))).await.map(drop)
    }

    pub async fn get_app(&self, name: &str) -> Result<Stored<WebApp>> {
        AppId::checked(self.namespace(), name)?;
        let app = self.call("read the WebApp", self.apps_api().get_opt(name)).await?;
        app.ok_or_else(|| errors::no_such_app(self.namespace(), name))
    }

    /// Returns the app once its status describes its current spec.
    pub async fn get_observed_app(&self, name: &str) -> Result<Stored<WebApp>> {
        let app = self.get_app(name).await?;
        app.readable_status()?;
        if app.is_observed() {
            return Ok(app);
        }
        self.wait_for_app(&app.id(), "the hub has not seen the spec yet", WebAppExt::is_observed).await
    }

    /// Waits for the hub to observe an edit that was just stored, and returns the app with its new status.
    pub async fn wait_until_edit_observed(&self, name: &str) -> Result<Stored<WebApp>> {
        let timeout_message = "the change is stored, but the hub has not seen it yet";
        self.wait_for_app(&self.app_id(name), timeout_message, WebAppExt::is_observed).await
    }

    /// Applies a JSON merge patch.
    pub async fn patch_app(&self, id: &AppId, patch: &Value) -> Result<()> {
        let api = Api::<Stored<WebApp>>::namespaced(self.kube(), &id.namespace);
        let action = format!("change {}", id.name);
        self.call(&action, api.patch(&id.name, &patch_params(), &Patch::Merge(patch))).await.map(drop)
    }

    /// Removes an annotation, unless someone else has changed it from `value` in the meantime.
    pub async fn remove_annotation_if_equal(&self, name: &str, key: &str, value: &str) -> Result<()> {
        let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
        let operations =
            json!([{"op": "test", "path": path, "value": value}, {"op": "remove", "path": path}]);
        let (api, patch) = (self.apps_api(), Patch::<()>::Json(serde_json::from_value(operations)?));
        let Err(error) = self.call(&format!("change {name}"), api.patch(name, &patch_params(), &patch)).await
        else {
            return Ok(());
        };
        // The API server answers a failed test like any other invalid patch, so only the object can tell which it was.
        let app = self.call("read the WebApp", api.get_opt(name)).await?;
        let is_left =
            app.is_some_and(|app| app.annotations().get(key).is_some_and(|current| current == value));
        if is_left { Err(error) } else { Ok(()) }
    }

    /// Reads the spec, lets `edit` change it, and writes it back. It starts again after a conflict, which the hub's
    /// status writes often cause. The spec is raw JSON, so that fields from a later release are kept.
    pub async fn edit_spec(&self, name: &str, edit: impl Fn(&mut Value) -> Result<()>) -> Result<()> {
        let api = self.raw_api::<WebApp>(Some(self.namespace()));
        for _ in 0..MAX_EDIT_ATTEMPTS {
            let mut object = self.call("read the WebApp", api.get(name)).await?;
            edit(&mut object.data["spec"])?;
            let replace = async {
                match api.replace(name, &post_params(), &object).await {
                    Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
                    response => response.map(|_| true),
                }
            };
            let is_written = self.call(&format!("change {name}"), replace).await?;
            if is_written {
                return Ok(());
            }
        }
        bail!("{name} keeps changing, so nothing was written; try again")
    }

    /// Sets a request's annotation to `request_id`, and returns the app once its status lists that id as handled.
    /// It fails if the hub stops waiting for that id without having handled it.
    pub async fn send_request(
        &self,
        app: &Stored<WebApp>,
        request: Request,
        request_id: &str,
    ) -> Result<Stored<WebApp>> {
        self.send_request_with_value(app, request, request_id, request_id).await
    }

    /// Works like [`Self::send_request`], for a request whose annotation holds more than its id.
    pub async fn send_request_with_value(
        &self,
        app: &Stored<WebApp>,
        request: Request,
        request_id: &str,
        value: &str,
    ) -> Result<Stored<WebApp>> {
        let id = app.id();
        let mut annotations = json!({request.annotation(): value});
        // A hub that offers no promotion in full records no approver, and its chart may refuse the annotation.
        if matches!(request, Request::Promote | Request::PromoteFull)
            && app.awaited_request_id(Request::PromoteFull).is_some()
            && let Some(user) = self.call("ask who you are", self.who_am_i()).await?
        {
            annotations[APPROVED_BY] = format!("{request_id}/{user}").into();
        }
        self.patch_app(&id, &json!({"metadata": {"annotations": annotations}})).await?;

        let was_awaited = app.awaited_request_id(request).is_some();
        let is_handled =
            |app: &Stored<WebApp>| app.handled_request_id(request).as_deref() == Some(request_id);
        let is_superseded = |app: &Stored<WebApp>| {
            was_awaited && app.awaited_request_id(request).as_deref() != Some(request_id)
        };
        let timeout_message = "the request is stored, but the hub has not handled it yet";
        let updated_app =
            self.wait_for_app(&id, timeout_message, |app| is_handled(app) || is_superseded(app)).await?;
        ensure!(
            is_handled(&updated_app),
            "{} changed before the hub saw the request, so nothing was done; look again with {}",
            id.name,
            command("status", &id)
        );
        Ok(updated_app)
    }

    async fn wait_for_app(
        &self,
        id: &AppId,
        timeout_message: &str,
        is_done: impl Fn(&Stored<WebApp>) -> bool,
    ) -> Result<Stored<WebApp>> {
        if self.has_no_leader().await {
            terminal::warn(&format!("no hub holds the Lease; waiting up to {HUB_TIMEOUT:?} for one"));
        }
        let mut cache = WatchCache::for_one(Api::namespaced(self.kube(), &id.namespace), &id.name);
        let wait = async {
            loop {
                cache.wait_for_fresh_data().await;
                let app = cache.iter().next().with_context(|| format!("{} was deleted", id.name))?;
                if is_done(app) {
                    return Ok(app.clone());
                }
            }
        };
        match tokio::time::timeout(HUB_TIMEOUT, wait).await {
            Ok(result) => result,
            Err(_) => bail!("{timeout_message}; check it with `flotilla doctor`"),
        }
    }
}
