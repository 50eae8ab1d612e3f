//! What the user does to the fleet: edits of WebApps, MemberClusters and the Secret on the hub's API server.

use std::time::Duration;

use flotilla_crds::{
    DELETE_ORPHANS, DeletionPolicy, MemberCluster, Request, Scheduling, Stored, WebAppSpec, without_nulls,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    constants::{CLUSTERS, NAMESPACE, SECRET},
    cron_jobs::fleet_job,
    dns::random_dns,
    fleet::SimulatedFleet,
    member_kinds::set_objects,
    policies::set_dependency,
    secrets::{SecretUse, hash_of, source_secret, stages_secrets},
    user::{from_json, member_cluster, set_image},
};

/// The requests that let something go ahead which waits for the user.
pub const APPROVALS: [Request; 3] = [Request::Accept, Request::ApproveRemovals, Request::Promote];

impl SimulatedFleet {
    pub fn take_random_user_action(&mut self) {
        let env = self.env.clone();
        let (app, cluster) = (env.choose(self.user.app_names), env.choose(&CLUSTERS));
        self.tell_checker_what_user_wants();
        let app_exists = env.api_server.borrow().apps.objects.contains_key(app);
        match env.random_below(if self.user.secret_use.is_some() { 40 } else { 30 }) {
            _ if !app_exists => {
                let policy = if env.one_in(6) { DeletionPolicy::Keep } else { DeletionPolicy::Delete };
                self.create_app(app, self.user.new_placement(&env), policy);
            }
            4..6 if self.user.has_objects => {
                self.edit_spec(app, |spec| set_objects(spec, app, env.random_below(4)))
            }
            0..6 => {
                let image = self.user.new_random_image(&env);
                self.edit_spec(app, |spec| set_image(spec, image));
            }
            6 => {
                let earlier_image = env.choose(&self.user.images);
                self.edit_spec(app, |spec| set_image(spec, earlier_image));
            }
            7..11 => self.set_placement(app, self.user.new_placement(&env)),
            11 => self.edit_spec(app, |spec| {
                let is_split = spec.placement.as_ref().is_some_and(|placement| placement.split.is_some());
                spec.replicas = (!is_split).then(|| env.choose(&[1, 2, 3]));
            }),
            12 if self.has_held_orphans(cluster) => self.delete_orphans(cluster),
            12 => self.hold_for_a_minute(app, cluster),
            13..16 => self.delete_app(app),
            16..19 => self.toggle_label(cluster),
            19..21 => self.toggle_draining(cluster),
            21 => self.remove_or_register(cluster),
            22..25 => self.make_request(
                app,
                env.choose(&[Request::Abort, Request::Retry, Request::Rebalance, Request::PromoteFull]),
            ),
            25..30 => APPROVALS.into_iter().for_each(|request| self.make_request(app, request)),
            30..32 => self.deliver_value(&env.choose(&self.user.secret_values)),
            32 => self.withdraw_secret(),
            33..36 if self.user.secret_use == Some(SecretUse::InPlace) => self.edit_spec(app, |spec| {
                let is_staged = stages_secrets(spec);
                spec.rollout.get_or_insert_default().stage_secrets = Some(!is_staged);
            }),
            _ => self.deliver_new_value(),
        }
        self.tell_checker_what_user_wants();
    }

    /// Tells the invariant checker which clusters the user has ruled out. Call it after any edit that may change them.
    pub fn tell_checker_what_user_wants(&mut self) {
        // A reconcile that is still running may be based on an earlier edit.
        let are_hubs_caught_up =
            self.hubs.iter().all(|process| process.hub.has_seen_all_user_edits() && process.queue.is_idle());
        let mut checker = self.env.checker.borrow_mut();
        if are_hubs_caught_up {
            checker.forget_earlier_exclusions(&self.env.api_server.borrow());
        }
        checker.record_exclusions(&self.env.api_server.borrow());
    }

    pub fn create_app(&mut self, name: &str, placement: Value, deletion_policy: DeletionPolicy) {
        let mut spec = json!({
            "image": "", "placement": placement, "rollout": self.user.rollout, "deletionPolicy": deletion_policy,
            "adopt": self.user.adopts, "cronJobs": self.user.has_cron_job.then(fleet_job),
        });
        self.user.gates.add_to(&mut spec, name);
        if let Some(secret_use) = self.user.secret_use {
            secret_use.add_to(&mut spec);
        }
        if self.user.has_dns {
            spec["service"] = json!({"type": "LoadBalancer"});
            spec["dns"] = json!(random_dns(&self.env, name));
        }
        let mut spec = from_json(spec);
        set_image(&mut spec, self.user.new_first_image(&self.env));
        if let Some(sizing) = self.user.sizing {
            sizing.follow_placement(&mut spec);
        }
        if self.user.has_policies && name != self.user.app_names[0] && self.env.one_in(2) {
            set_dependency(&mut spec, Some(self.user.app_names[0]));
        }
        if self.user.has_objects {
            set_objects(&mut spec, name, self.env.random_below(4));
        }
        self.env.checker.borrow_mut().on_image_requested(&spec.image, self.env.elapsed.get());
        self.env.trace(|| format!("USER creates {name}: {}", without_nulls(json!(spec))));
        let uid = self.env.random().to_string();
        let metadata = from_json(json!({"namespace": NAMESPACE, "name": name, "uid": uid, "generation": 1}));
        let app = Stored { metadata, spec: Ok(spec), status: Ok(Default::default()) };
        self.env.api_server.borrow_mut().apps.put(app);
    }

    pub fn set_placement(&mut self, name: &str, placement: Value) {
        let sizing = self.user.sizing;
        self.edit_spec(name, |spec| {
            (spec.placement, spec.replicas) = (from_json(placement), None);
            if let Some(sizing) = sizing {
                sizing.follow_placement(spec);
            }
        });
    }

    pub fn edit_spec(&mut self, name: &str, change: impl FnOnce(&mut WebAppSpec)) {
        self.env.api_server.borrow_mut().apps.edit(name, |app| {
            if let Ok(spec) = &mut app.spec {
                change(spec);
                self.env.checker.borrow_mut().on_image_requested(&spec.image, self.env.elapsed.get());
            }
            app.metadata.generation = app.metadata.generation.map(|generation| generation + 1);
            self.env.trace(|| format!("USER edits {name}: {}", without_nulls(json!(app.spec.as_ref().ok()))));
        });
    }

    /// Creates or rotates the Secret, if the apps use it.
    pub fn deliver_new_value(&mut self) {
        if self.user.secret_use.is_some() {
            let value = format!("value-{}", self.user.secret_values.len());
            self.deliver_value(&value);
            self.user.secret_values.push(value);
        }
    }

    pub fn deliver_value(&self, value: &str) {
        self.env
            .trace(|| format!("USER sets the Secret to {value}, whose hash is {}", hash_of(value).short(8)));
        self.env.api_server.borrow_mut().source_secrets.put(source_secret(value));
    }

    fn withdraw_secret(&self) {
        self.env.trace(|| "USER withdraws the Secret".into());
        self.env.api_server.borrow_mut().source_secrets.remove(SECRET).ok();
    }

    pub fn hold_for_a_minute(&mut self, name: &str, cluster: &str) {
        let until = self.env.now().wall + Duration::from_secs(60);
        self.edit_spec(name, |spec| spec.holds = from_json(json!([{"cluster": cluster, "until": until}])));
    }

    pub fn delete_app(&mut self, name: &str) {
        self.env.trace(|| format!("USER deletes {name}"));
        self.env.checker.borrow_mut().excuse_forgotten_runners(&[name], &CLUSTERS);
        self.env.checker.borrow_mut().gates.excuse_migrations(&[name], &self.user.images);
        let mut api_server = self.env.api_server.borrow_mut();
        let mut app = api_server.apps.objects[name].clone();
        if app.spec.as_ref().is_ok_and(|spec| spec.deletion_policy == Some(DeletionPolicy::Keep)) {
            self.env.checker.borrow_mut().timeline.dns.excuse_kept_app(name);
        }
        app.metadata.deletion_timestamp.get_or_insert(Time(self.env.now().wall));
        api_server.put_app(app);
    }

    /// Annotates the app with the id that it awaits for this request, if any. A rebalance can be asked for at any time.
    pub fn make_request(&mut self, name: &str, request: Request) {
        let apps = &mut self.env.api_server.borrow_mut().apps;
        let status = apps.objects.get(name).and_then(|app| app.status.as_ref().ok());
        let id = match status.and_then(|status| status.awaiting.clone().id_mut(request).take()) {
            Some(awaited_id) => awaited_id,
            None if request == Request::Rebalance => self.env.random().to_string(),
            None => return,
        };
        self.env.trace(|| format!("USER asks {name} for {request:?}"));
        if request == Request::Retry {
            self.env.checker.borrow_mut().gates.excuse_migrations(&[name], &self.user.images);
        }
        if request == Request::Accept {
            self.env.checker.borrow_mut().accept_all_commits_of(name);
        }
        let value = if request == Request::PromoteFull { format!("{id}/an incident") } else { id };
        apps.edit(name, |app| _ = app.annotations_mut().insert(request.annotation().into(), value));
    }

    /// Adds or removes the label that the user's selectors match.
    pub fn toggle_label(&mut self, cluster: &str) {
        self.edit_member(cluster, "toggles the label of", |member| {
            if member.labels_mut().remove("env").is_none() {
                member.labels_mut().insert("env".into(), "prod".into());
            }
        })
    }

    fn toggle_draining(&mut self, cluster: &str) {
        let drains_all_apps = self.env.one_in(3);
        self.env
            .checker
            .borrow_mut()
            .timeline
            .drained_clusters
            .extend(drains_all_apps.then(|| cluster.to_owned()));
        self.edit_member(cluster, "drains or uncordons", |member| {
            if let Ok(spec) = &mut member.spec {
                let is_open = spec.scheduling == Scheduling::Open;
                spec.scheduling = if is_open { Scheduling::Draining } else { Scheduling::Open };
                spec.drain_all_apps = drains_all_apps;
            }
        })
    }

    /// Deletes the MemberCluster if it exists, and otherwise creates it again.
    pub fn remove_or_register(&mut self, cluster: &str) {
        self.env.trace(|| format!("USER removes or registers {cluster}"));
        self.env.checker.borrow_mut().on_cluster_removed(cluster);
        self.env.checker.borrow_mut().excuse_forgotten_runners(self.user.app_names, &[cluster]);
        self.env.checker.borrow_mut().gates.excuse_migrations(self.user.app_names, &self.user.images);
        let members = &mut self.env.api_server.borrow_mut().members;
        if members.remove(cluster).is_err() {
            members.put(member_cluster(cluster));
        }
    }

    fn has_held_orphans(&self, cluster: &str) -> bool {
        let api_server = self.env.api_server.borrow();
        let status = api_server.members.objects.get(cluster).and_then(|member| member.status.as_ref().ok());
        status.is_some_and(|status| status.orphans.iter().any(|orphan| orphan.held_until.is_some()))
    }

    /// Asks for the deletion of all the orphans that the MemberCluster lists.
    pub fn delete_orphans(&mut self, cluster: &str) {
        let status = self.env.api_server.borrow().members.objects[cluster].status.clone();
        let orphans = status.map(|status| status.orphans).unwrap_or_default();
        if orphans.is_empty() {
            return;
        }
        self.env.checker.borrow_mut().on_orphan_deletion_requested(cluster, &orphans);
        let ids = orphans.into_iter().map(|orphan| orphan.id).collect::<Vec<_>>().join(",");
        self.edit_member(cluster, "deletes the orphans of", |member| {
            member.annotations_mut().insert(DELETE_ORPHANS.into(), ids);
        });
    }

    pub fn edit_member(
        &mut self,
        cluster: &str,
        description: &str,
        change: impl FnOnce(&mut Stored<MemberCluster>),
    ) {
        self.env.trace(|| format!("USER {description} {cluster}"));
        self.env.api_server.borrow_mut().members.edit(cluster, change);
    }
}
