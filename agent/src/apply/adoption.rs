//! Decides how a child is written, given the object of that name on the member: whether it is created, updated,
//! adopted, recreated, or left alone as a conflict. These are pure functions, and `write.rs` carries out their answers.

use flotilla_proto::{AppId, FleetId, label};
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta};

use crate::{
    children::{
        CONTENT_ANNOTATION, DesiredChild, KEPT_ANNOTATION, ObservedObject, RELEASED_ANNOTATION,
        managed_fields,
    },
    state::PendingWrite,
};

/// The first request for a child, chosen from what the watch has delivered.
#[derive(Debug, PartialEq, Eq)]
pub enum FirstRequest<'a> {
    /// Create the object, on condition that none of its name exists.
    Create,
    /// Apply over the observed object, on condition that it has not changed.
    Update(&'a ObservedObject),
    /// Read the object, because the ownership of its fields must change first.
    Read,
}

/// `is_co_owned` says whether another field manager owns some of the agent's fields too.
pub fn first_request(write: &PendingWrite, is_co_owned: bool) -> FirstRequest<'_> {
    let Some(observed) = &write.observed else { return FirstRequest::Create };
    let must_disown_replicas = write.options.autoscaled && observed.agent_owns_replicas;
    if !observed.is_applied_by_agent || observed.is_hand_edited || is_co_owned || must_disown_replicas {
        return FirstRequest::Read;
    }
    FirstRequest::Update(observed)
}

/// Who an existing object belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ObjectOwner {
    ThisApp,
    /// Another app, of any fleet, has applied or kept it, or a controller owns it. It can never be adopted.
    AppOrController,
    /// A person, or a tool such as Helm, has made it.
    Unmanaged,
}

/// Returns the value of [`RELEASED_ANNOTATION`] on an object that this app has released.
pub fn release_mark(app_id: &AppId, fleet: FleetId) -> String {
    format!("{fleet}/{}", app_id.name)
}

/// Returns the mark of the app that has released an object, unless an agent has applied the object since.
pub fn released_by(metadata: &ObjectMeta) -> Option<&String> {
    let has_app = metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(label::APP));
    metadata.annotations.as_ref()?.get(RELEASED_ANNOTATION).filter(|_| !has_app)
}

fn owner_of(metadata: &ObjectMeta, app_id: &AppId, fleet: FleetId) -> ObjectOwner {
    if let Some(mark) = released_by(metadata) {
        let is_ours = *mark == release_mark(app_id, fleet);
        return if is_ours { ObjectOwner::ThisApp } else { ObjectOwner::AppOrController };
    }
    let agent_fields = managed_fields::agent_fields(metadata.managed_fields.as_deref().unwrap_or_default());
    let is_label_ours = |key: &str, value: &str| {
        let has_value =
            metadata.labels.as_ref().and_then(|labels| labels.get(key)).is_some_and(|found| found == value);
        // If the agent has applied the object but does not own the label, someone has changed or removed it since.
        let was_tampered_with =
            agent_fields.is_some_and(|fields| fields["f:metadata"]["f:labels"][format!("f:{key}")].is_null());
        has_value || was_tampered_with
    };
    let has_controller =
        metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true));
    if is_label_ours(label::APP, &app_id.name) && is_label_ours(label::FLEET, &fleet.to_string()) {
        ObjectOwner::ThisApp
    } else if has_controller || managed_fields::is_applied_by_agent(metadata) {
        ObjectOwner::AppOrController
    } else {
        ObjectOwner::Unmanaged
    }
}

/// What to do about an existing object that has a child's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteAction {
    Update,
    /// Take the object over, and then update it.
    Adopt,
    /// Delete the object and create it again, because it cannot be updated.
    Recreate,
    /// Leave the object alone, and report that it is not this app's.
    Conflict,
}

pub fn choose_action(
    child: &DesiredChild,
    live: &DynamicObject,
    app_id: &AppId,
    fleet: FleetId,
) -> WriteAction {
    let action = match owner_of(&live.metadata, app_id, fleet) {
        ObjectOwner::ThisApp => WriteAction::Update,
        ObjectOwner::Unmanaged if child.may_adopt => WriteAction::Adopt,
        ObjectOwner::Unmanaged | ObjectOwner::AppOrController => return WriteAction::Conflict,
    };
    let kind = child.id.kind;
    if (kind.row().must_recreate)(&live.data, &child.object) && !kind.is_kept(&live.metadata) {
        WriteAction::Recreate
    } else {
        action
    }
}

/// Returns whether the object has been marked as adopted, but the child has not been applied over it yet.
pub fn is_adoption_unfinished(live: &DynamicObject) -> bool {
    live.annotations().contains_key(KEPT_ANNOTATION) && !live.annotations().contains_key(CONTENT_ANNOTATION)
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{ChildSet, annotation};
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        children::{self, ApplyOptions, ObservedChild, managed_fields::FIELD_MANAGER},
        kinds::ChildKind,
    };

    const FLEET: FleetId = FleetId(1);

    fn shop() -> AppId {
        AppId::new("team", "shop")
    }

    fn desired(kind: ChildKind, may_adopt: bool) -> DesiredChild {
        let annotations = if may_adopt { json!({annotation::ADOPT: "true"}) } else { json!({}) };
        let metadata = json!({"name": "shop", "annotations": annotations});
        let object = json!({"apiVersion": kind.api_version("v1"), "kind": kind.name(), "metadata": metadata});
        children::decode(&ChildSet::new(vec![object]), &shop(), FLEET).unwrap().remove(0)
    }

    fn labels_of(app_name: &str, fleet: FleetId) -> Value {
        json!({label::APP: app_name, label::FLEET: fleet})
    }

    fn label_fields() -> Value {
        json!({"f:metadata": {"f:labels": {"f:flotilla.dev/app": {}, "f:flotilla.dev/fleet": {}}}})
    }

    /// Returns an object with these labels, of which `manager` owns `fields`.
    fn live(labels: Value, manager: &str, fields: Value) -> DynamicObject {
        let entry = json!({"manager": manager, "operation": "Apply", "fieldsV1": fields});
        serde_json::from_value(json!({"metadata": {"labels": labels, "managedFields": [entry]}})).unwrap()
    }

    fn set_owner_reference(object: &mut DynamicObject, is_controller: bool) {
        object.owner_references_mut().push(Default::default());
        object.owner_references_mut()[0].controller = Some(is_controller);
    }

    /// Returns the actions for a ConfigMap, without `adopt` and with it.
    fn actions_for(live: &DynamicObject) -> [WriteAction; 2] {
        [false, true]
            .map(|may_adopt| choose_action(&desired(ChildKind::CONFIG_MAP, may_adopt), live, &shop(), FLEET))
    }

    #[test]
    fn an_object_stays_ours_when_its_labels_are_stripped_but_another_fleets_never_is() {
        let is_ours = |live: DynamicObject| owner_of(&live.metadata, &shop(), FLEET) == ObjectOwner::ThisApp;
        assert!(is_ours(live(labels_of("shop", FLEET), "velero", json!({}))));
        assert!(is_ours(live(json!({}), FIELD_MANAGER, json!({"f:spec": {}}))));
        assert!(!is_ours(live(labels_of("shop", FleetId(2)), FIELD_MANAGER, label_fields())));
        assert!(!is_ours(live(json!({label::APP: "shop"}), "helm", json!({}))));
    }

    #[test]
    fn only_an_unmanaged_object_can_be_adopted_and_only_when_the_app_asks() {
        let mut from_helm = live(json!({}), "helm", json!({}));
        assert_eq!(actions_for(&from_helm), [WriteAction::Conflict, WriteAction::Adopt]);
        set_owner_reference(&mut from_helm, true);
        assert_eq!(actions_for(&from_helm), [WriteAction::Conflict; 2]);
        assert_eq!(
            actions_for(&live(labels_of("cart", FLEET), FIELD_MANAGER, label_fields())),
            [WriteAction::Conflict; 2]
        );
    }

    #[test]
    fn a_kept_object_is_taken_back_only_by_the_app_that_released_it() {
        let released_by = |app_name, fleet| {
            let mut object = live(json!({}), "kube-controller-manager", json!({}));
            let mark = release_mark(&AppId::new("team", app_name), fleet);
            object.annotations_mut().insert(RELEASED_ANNOTATION.into(), mark);
            actions_for(&object)
        };
        assert_eq!(released_by("shop", FLEET), [WriteAction::Update; 2]);
        assert_eq!(released_by("cart", FLEET), [WriteAction::Conflict; 2]);
        assert_eq!(released_by("shop", FleetId(2)), [WriteAction::Conflict; 2]);
    }

    #[test]
    fn an_immutable_object_is_recreated_only_if_it_is_ours_or_is_being_adopted() {
        let immutable = |object: DynamicObject| object.data(json!({"immutable": true}));
        let ours = immutable(live(labels_of("shop", FLEET), FIELD_MANAGER, label_fields()));
        assert_eq!(actions_for(&ours), [WriteAction::Recreate; 2]);
        let from_helm = immutable(live(json!({}), "helm", json!({})));
        assert_eq!(actions_for(&from_helm), [WriteAction::Conflict, WriteAction::Recreate]);
    }

    #[test]
    fn an_object_is_updated_without_a_read_only_if_the_agent_alone_owns_its_fields() {
        let write_over = |manager: &str, autoscaled: bool| {
            let object = live(labels_of("shop", FLEET), manager, json!({"f:spec": {"f:replicas": {}}}));
            let ObservedChild { id, observed, .. } = ObservedChild::new(ChildKind::DEPLOYMENT, &object);
            let options = ApplyOptions { autoscaled, kept: None };
            PendingWrite { child_id: id, observed: Some(observed), options, is_repair: false }
        };
        let ours = write_over(FIELD_MANAGER, false);
        assert!(matches!(first_request(&ours, false), FirstRequest::Update(_)));
        assert_eq!(first_request(&ours, true), FirstRequest::Read);
        assert_eq!(first_request(&write_over(FIELD_MANAGER, true), false), FirstRequest::Read);
        assert_eq!(first_request(&write_over("velero", false), false), FirstRequest::Read);
        assert_eq!(first_request(&PendingWrite { observed: None, ..ours }, false), FirstRequest::Create);
    }

    /// Each object is generated from its history, so the expected answer does not depend on the code under test.
    #[test]
    fn for_any_kind_and_history_another_owners_object_is_written_only_by_adoption() {
        #[derive(Clone, Copy, Debug, PartialEq)]
        enum MadeBy {
            ThisApp,
            ThisAppThenUnlabelled,
            BackupOfThisApp,
            AnotherApp,
            AnotherFleet,
            Helm,
            HelmWithOurAppLabel,
        }
        use MadeBy::*;
        let histories = [
            ThisApp,
            ThisAppThenUnlabelled,
            BackupOfThisApp,
            AnotherApp,
            AnotherFleet,
            Helm,
            HelmWithOurAppLabel,
        ];
        let kinds: Vec<_> = ChildKind::base().chain([ChildKind::CLAIM, ChildKind::CRON_JOB]).collect();

        for seed in 0..2000 {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
            let made_by = histories[rng.random_range(..histories.len())];
            let child = desired(kinds[rng.random_range(..kinds.len())], rng.random());
            let object = match made_by {
                ThisApp => live(labels_of("shop", FLEET), FIELD_MANAGER, label_fields()),
                ThisAppThenUnlabelled => live(json!({}), FIELD_MANAGER, json!({"f:spec": {}})),
                BackupOfThisApp => live(labels_of("shop", FLEET), "velero", label_fields()),
                AnotherApp => live(labels_of("cart", FLEET), FIELD_MANAGER, label_fields()),
                AnotherFleet => live(labels_of("shop", FleetId(2)), FIELD_MANAGER, label_fields()),
                Helm => live(json!({}), "helm", json!({"f:spec": {}})),
                HelmWithOurAppLabel => live(json!({label::APP: "shop"}), "helm", label_fields()),
            };
            let mut object = object.data(json!({"immutable": rng.random::<bool>()}));
            let has_controller = rng.random_bool(0.3);
            if has_controller || rng.random() {
                set_owner_reference(&mut object, has_controller);
            }

            let allowed: &[WriteAction] = match made_by {
                ThisApp | ThisAppThenUnlabelled | BackupOfThisApp => {
                    &[WriteAction::Update, WriteAction::Recreate]
                }
                Helm | HelmWithOurAppLabel if child.may_adopt && !has_controller => {
                    &[WriteAction::Adopt, WriteAction::Recreate]
                }
                _ => &[WriteAction::Conflict],
            };
            let action = choose_action(&child, &object, &shop(), FLEET);
            assert!(
                allowed.contains(&action),
                "seed {seed}: {action:?} for {} made by {made_by:?}",
                child.id
            );
            if action == WriteAction::Recreate {
                assert!([ChildKind::CONFIG_MAP, ChildKind::SECRET].contains(&child.id.kind), "seed {seed}");
                assert_eq!(object.data["immutable"], true, "seed {seed}");
            }
        }
    }
}
