//! What a user does to a fleet, and what they can expect once they have stopped.

use std::collections::BTreeSet;

use flotilla_agent::child::Kind;
use flotilla_crds::{
    DELETE_ORPHANS, MemberCluster, Request, Scheduling, Stored, WebAppSpec,
    condition::{self, Type},
    without_nulls,
};
use flotilla_proto::{AppId, ClusterName};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    api::App,
    fleet::{CLUSTERS, Fleet},
    member::image_of,
    oracle::{self, CANARY, SOAK, TYPO},
    stage::Stage,
};

pub const NAMESPACE: &str = "team";
const APPS: [&str; 2] = ["shop", "cart"];
const GRANTS: [Request; 3] = [Request::Accept, Request::ApproveRemovals, Request::Promote];

pub struct User {
    apps: &'static [&'static str],
    /// The same for every revision of a simulation, so that the oracle knows the stages.
    rollout: Value,
    /// Every image so far.
    images: Vec<String>,
}

impl User {
    pub fn new(stage: &Stage) -> Self {
        let canary = json!({"name": "canary", "clusters": [CANARY], "soak": format!("{}s", SOAK.as_secs())});
        let rollout = match stage.draw(5) {
            0 | 1 => Value::Null,
            2 => json!({"stages": [canary], "maxConcurrent": 1}),
            3 => json!({"stages": [canary], "onFailure": "Halt"}),
            _ => json!({"stages": [canary, {"name": "main", "approval": true}]}),
        };
        Self::with(if stage.one_in(5) { 2 } else { 1 }, rollout)
    }

    /// A user who has so many apps, and gives each this `spec.rollout`.
    pub fn with(apps: usize, rollout: Value) -> Self {
        Self { apps: &APPS[..apps], rollout, images: Vec::new() }
    }

    pub fn release(&mut self, is_bad: bool) -> String {
        self.images.push(format!("app:{}{}", self.images.len(), if is_bad { "-bad" } else { "" }));
        self.images[self.images.len() - 1].clone()
    }
}

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the simulated user writes valid objects")
}

pub fn member_cluster(name: &str) -> Stored<MemberCluster> {
    let identity = json!({"key": "0".repeat(64), "clusterUid": name});
    typed(json!({"metadata": {"name": name, "labels": {"env": "prod"}}, "spec": {"identity": identity}}))
}

fn placement(stage: &Stage) -> Value {
    let (prod, failback) = (json!({"matchLabels": {"env": "prod"}}), ["Manual", "Automatic"][stage.draw(2)]);
    let failover = json!({"after": "10s", "failback": failback});
    let some = 1 + stage.draw(7);
    match stage.draw(7) {
        0 | 1 => json!({"selector": prod}),
        2 | 3 => {
            let named = CLUSTERS.iter().zip(0..).filter(|(_, bit)| some >> bit & 1 == 1);
            let typo = stage.one_in(4).then(|| format!("{TYPO}{}", stage.random()));
            json!({"clusters": named.map(|(name, _)| name.to_string()).chain(typo).collect::<Vec<_>>()})
        }
        4 | 5 => json!({"selector": prod, "count": 1 + stage.draw(2), "failover": failover}),
        _ => json!({"selector": prod, "split": {"totalReplicas": some}, "failover": failover}),
    }
}

/// An edit of the image also changes the config, so that there is a ConfigMap to prune.
pub fn set_image(spec: &mut WebAppSpec, image: String) {
    (spec.config, spec.image) = ([("IMAGE".into(), image.clone())].into(), image);
}

impl Fleet {
    pub fn create_app(&mut self, name: &str, placement: Value, deletion_policy: &str) {
        let mut spec = typed(
            json!({"image": "", "placement": placement, "rollout": self.user.rollout, "deletionPolicy": deletion_policy}),
        );
        set_image(&mut spec, self.user.release(false));
        self.stage.oracle.borrow_mut().user_wants(&spec.image, self.stage.elapsed.get());
        self.stage.note(|| format!("USER creates {name}: {}", without_nulls(json!(spec))));
        let uid = self.stage.random().to_string();
        let metadata = typed(json!({"namespace": NAMESPACE, "name": name, "uid": uid, "generation": 1}));
        self.stage.api.borrow_mut().apps.put(App {
            metadata,
            spec: Ok(spec),
            status: Ok(Default::default()),
        });
    }

    pub fn delete_app(&mut self, name: &str) {
        self.stage.note(|| format!("USER deletes {name}"));
        let mut app = self.stage.api.borrow().apps.objects[name].clone();
        app.metadata.deletion_timestamp.get_or_insert(Time(self.stage.now().wall));
        self.stage.api.borrow_mut().put_app(app);
    }

    pub fn toggle_label(&mut self, cluster: &str) {
        self.edit_member(cluster, "toggles the label of", |member| {
            if member.labels_mut().remove("env").is_none() {
                member.labels_mut().insert("env".into(), "prod".into());
            }
        })
    }

    pub fn remove_or_register(&mut self, cluster: &str) {
        self.stage.note(|| format!("USER removes or registers {cluster}"));
        self.stage.oracle.borrow_mut().cluster_removed(cluster);
        let members = &mut self.stage.api.borrow_mut().members;
        members.remove(cluster).unwrap_or_else(|_| members.put(member_cluster(cluster)));
    }

    pub fn edit_spec(&mut self, name: &str, change: impl FnOnce(&mut WebAppSpec)) {
        self.stage.api.borrow_mut().apps.edit(name, |app| {
            if let Ok(spec) = &mut app.spec {
                change(spec);
                self.stage.oracle.borrow_mut().user_wants(&spec.image, self.stage.elapsed.get());
            }
            app.metadata.generation = app.metadata.generation.map(|generation| generation + 1);
            self.stage
                .note(|| format!("USER edits {name}: {}", without_nulls(json!(app.spec.as_ref().ok()))));
        });
    }

    fn edit_member(&mut self, name: &str, what: &str, change: impl FnOnce(&mut Stored<MemberCluster>)) {
        self.stage.note(|| format!("USER {what} {name}"));
        self.stage.api.borrow_mut().members.edit(name, change);
    }

    /// Names the id that is awaited, if one is.
    fn grant(&mut self, name: &str, request: Request) {
        let apps = &mut self.stage.api.borrow_mut().apps;
        let awaited = apps
            .objects
            .get(name)
            .and_then(|app| app.status.as_ref().ok()?.awaiting.clone().id(request).take());
        let Some(id) = awaited.or((request == Request::Rebalance).then(|| self.stage.random().to_string()))
        else {
            return;
        };
        self.stage.note(|| format!("USER asks {name} for {request:?}"));
        if request == Request::Accept {
            self.stage.oracle.borrow_mut().accepted(name);
        }
        apps.edit(name, |app| _ = app.annotations_mut().insert(request.annotation().into(), id));
    }

    pub fn let_user_act(&mut self) {
        let stage = self.stage.clone();
        let (name, cluster) =
            (self.user.apps[stage.draw(self.user.apps.len())], CLUSTERS[stage.draw(CLUSTERS.len())]);
        self.user_changed_something();
        let app = stage.api.borrow().apps.objects.get(name).cloned();
        match (stage.draw(30), app) {
            (_, None) => {
                let policy = if stage.one_in(6) { "Keep" } else { "Delete" };
                self.create_app(name, placement(&stage), policy);
            }
            (0..6, _) => {
                let image = self.user.release(stage.one_in(4));
                self.edit_spec(name, |spec| set_image(spec, image));
            }
            (6, _) => {
                let image = self.user.images[stage.draw(self.user.images.len())].clone();
                self.edit_spec(name, |spec| set_image(spec, image));
            }
            (7..11, _) => self
                .edit_spec(name, |spec| (spec.placement, spec.replicas) = (typed(placement(&stage)), None)),
            (11, _) => self.edit_spec(name, |spec| {
                spec.replicas =
                    spec.placement.iter().all(|own| own.split.is_none()).then(|| 1 + stage.draw(3) as i32);
            }),
            (12, _) => {
                let until = stage.now().wall + std::time::Duration::from_secs(60);
                self.edit_spec(name, |spec| {
                    spec.holds = typed(json!([{"cluster": cluster, "until": until}]))
                });
            }
            (13..16, _) => self.delete_app(name),
            (16..19, _) => self.toggle_label(cluster),
            (19..21, _) => self.edit_member(cluster, "drains or uncordons", |member| {
                for spec in member.spec.iter_mut() {
                    spec.scheduling = if spec.scheduling == Scheduling::Open {
                        Scheduling::Draining
                    } else {
                        Scheduling::Open
                    };
                }
            }),
            (21, _) => self.remove_or_register(cluster),
            (22..25, _) => {
                self.grant(name, [Request::Abort, Request::Retry, Request::Rebalance][stage.draw(3)])
            }
            _ => GRANTS.into_iter().for_each(|request| self.grant(name, request)),
        }
        self.user_changed_something();
    }

    pub fn user_changed_something(&mut self) {
        // A pass that is under way was planned on what the hub had heard before.
        let is_heard = self.hubs.iter().all(|process| process.hub.is_up_to_date() && process.tasks.is_idle());
        self.stage.oracle.borrow_mut().take_wishes(&self.stage.api.borrow(), is_heard);
    }

    /// Stops the faults, and does what a user would to get every app Ready.
    pub fn mend_everything(&mut self) {
        self.stop_faults();
        for cluster in CLUSTERS {
            let members = &mut self.stage.api.borrow_mut().members;
            let status =
                members.objects.get(cluster).map_or(Ok(Default::default()), |member| member.status.clone());
            members.put(Stored { status, ..member_cluster(cluster) });
        }
        for name in self.user.apps {
            let image = self.user.release(false);
            self.edit_spec(name, |spec| {
                set_image(spec, image);
                let named = spec.placement.iter_mut().flat_map(|placement| &mut placement.clusters);
                named.for_each(|names| names.retain(|name| !name.as_str().starts_with(TYPO)));
            });
        }
        for _ in 0..12 {
            self.user_changed_something();
            let writes = self.stage.writes.get();
            self.settle();
            self.wait(700);
            self.settle();
            self.user.apps.iter().for_each(|name| {
                GRANTS.into_iter().chain([Request::Retry]).for_each(|request| self.grant(name, request))
            });
            CLUSTERS.into_iter().for_each(|cluster| self.delete_orphans(cluster));
            self.settle();
            if self.stage.writes.get() == writes {
                break;
            }
        }
    }

    fn delete_orphans(&mut self, cluster: &str) {
        let orphans = self.stage.api.borrow().members.objects[cluster]
            .status
            .clone()
            .map(|status| status.orphans)
            .unwrap_or_default();
        if !orphans.is_empty() {
            self.stage.oracle.borrow_mut().condemn(cluster, &orphans);
            let ids = orphans.into_iter().map(|orphan| orphan.id).collect::<Vec<_>>().join(",");
            self.edit_member(cluster, "deletes the orphans of", |member| {
                _ = member.annotations_mut().insert(DELETE_ORPHANS.into(), ids)
            });
        }
    }

    pub fn check_at_rest(&mut self) {
        let mut expected = BTreeSet::new();
        for app in self.stage.api.borrow().apps.objects.values() {
            let (Ok(spec), Ok(status)) = (&app.spec, &app.status) else {
                panic!("{} cannot be read", app.name_any())
            };
            let is_ready = condition::is_true(&status.conditions, Type::Ready)
                && Some(status.observed_generation) == app.metadata.generation;
            let is_settled =
                is_ready && status.leaving.is_empty() && app.metadata.deletion_timestamp.is_none();
            assert!(
                is_settled,
                "{} has not converged: {}: {:?}",
                app.name_any(),
                oracle::summarise(status),
                status.conditions.first().map(|c| &c.message)
            );
            for (group, cluster) in status
                .assignments
                .iter()
                .flat_map(|group| group.clusters.iter().map(move |cluster| (group, cluster)))
            {
                let whats =
                    ["ConfigMap".into(), "Service".into(), format!("{} of {}", group.replicas, spec.image)];
                expected.extend(
                    whats.map(|what| (cluster.clone(), AppId::new(NAMESPACE, &app.name_any()), what)),
                );
            }
        }
        let mut found: Vec<(ClusterName, AppId, String)> = Vec::new();
        for cluster in self.members.iter().map(|member| &member.cluster) {
            found.extend(cluster.children.borrow().iter().map(|((app, child), object)| {
                let what = match child.kind {
                    Kind::Deployment => {
                        format!("{} of {}", object.data["status"]["readyReplicas"], image_of(object))
                    }
                    kind => format!("{kind:?}"),
                };
                (cluster.name.clone(), app.clone(), what)
            }));
        }
        found.sort();
        assert!(found.iter().eq(&expected), "the members hold {found:?}, and should hold {expected:?}");
        assert!(self.stage.api.borrow().tombstones.objects.is_empty(), "a tombstone has leaked");

        let writes = self.stage.writes.get();
        self.wait(7200);
        self.settle();
        assert!(
            self.stage.writes.get() == writes,
            "a fleet at rest made {} writes",
            self.stage.writes.get() - writes
        );
    }
}
