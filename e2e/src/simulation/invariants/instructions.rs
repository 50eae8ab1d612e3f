//! Checks that a hub sends only what it has committed, and that no agent's slot goes back to an earlier commit.

use std::collections::BTreeMap;

use flotilla_proto::{Action, AppId, ClusterName, Instruction, Slot, Stamp};
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, de::IgnoredAny};

use super::checker::{CommittedIntent, CopyId, InvariantChecker, RecordedSlot, SentInstruction};

/// The parts of a tombstone's stored form that the checker needs. It reads them without the planner's code.
#[derive(Deserialize)]
struct TombstoneJson {
    app: AppId,
    #[serde(rename = "graves")]
    deletions: Vec<DeletionJson>,
}

#[derive(Deserialize)]
struct DeletionJson {
    stamp: Stamp,
    clusters: BTreeMap<ClusterName, IgnoredAny>,
}

impl InvariantChecker {
    pub fn on_tombstone_written(&mut self, config_map: &ConfigMap) {
        let mut values = config_map.data.iter().flat_map(BTreeMap::values);
        let tombstone: TombstoneJson =
            values.find_map(|json| serde_json::from_str(json).ok()).expect("a tombstone can be read");
        for DeletionJson { stamp, clusters } in tombstone.deletions {
            self.record_commit(&tombstone.app.name, stamp);
            let intents =
                clusters.into_keys().map(|cluster| (stamp, cluster, CommittedIntent::RemoveOrRelease));
            self.timeline.committed_intents.extend(intents);
        }
    }

    pub fn on_instruction_sent(&mut self, cluster: &ClusterName, instruction: &Instruction) {
        let Instruction { app, stamp, replaces, action, .. } = instruction;
        let is_committed =
            |intent| self.timeline.committed_intents.contains(&(*stamp, cluster.clone(), intent));
        let is_run_committed = is_committed(CommittedIntent::Run);
        let is_removal_committed = is_committed(CommittedIntent::RemoveOrRelease);
        let replaces_orphan_to_delete =
            replaces.is_some_and(|replaced| self.orphans_to_delete.contains(&replaced.to_string()));
        match action {
            // Exception: an orphan has no decision or tombstone. The user's request, which names its stamp, stands for one.
            Action::Remove if replaces_orphan_to_delete && !is_removal_committed => {
                self.record_commit(&app.name, *stamp);
                self.accept_all_commits_of(&app.name);
            }
            Action::Run(_) => {
                assert!(is_run_committed, "{app} is sent to {cluster} by {stamp:?}, which is not committed")
            }
            Action::Restamp => assert!(
                is_run_committed || is_removal_committed,
                "{app} is restamped on {cluster} by {stamp:?}, which is not committed"
            ),
            Action::Remove | Action::Release => {
                assert!(is_removal_committed, "{app} is removed from {cluster} by no decision or tombstone")
            }
        }
        self.check_values_sent(cluster, instruction);
        let sent = SentInstruction {
            commit: self.timeline.commit_numbers[stamp],
            known_to_sender: self.timeline.known_commits.clone(),
        };
        self.sent_instructions.insert((CopyId::new(&app.name, cluster), *stamp), sent);
    }

    /// Checks a slot that an agent has stored in its record.
    pub fn on_slot_recorded(&mut self, app: &AppId, cluster: &ClusterName, slot: Slot) {
        if !slot.intent.is_run() {
            self.gates.on_copy_removed(&app.name, cluster);
        }
        let copy = CopyId::new(&app.name, cluster);
        let previous = self.slots.get(&copy).copied();
        if previous.is_some_and(|previous| previous.slot == slot) {
            return;
        }
        let sent = self.sent_instructions.get(&(copy.clone(), slot.stamp));
        let sent = sent.expect("a slot holds only what a hub has sent");
        if let Some(previous) = previous
            // Exception: a new stamp on the same intent changes nothing that runs.
            && previous.slot.intent != slot.intent
            // Exception: the removal of an earlier app of this name protects nothing, so any hub may replace it.
            && (previous.slot.intent.is_run() || previous.slot.born >= slot.born)
        {
            let (previous_stamp, stamp) = (previous.slot.stamp, slot.stamp);
            assert!(
                previous.commit <= sent.commit,
                "on {cluster}, {app} goes back from {previous_stamp:?} to the earlier {stamp:?}"
            );
            assert!(
                sent.known_to_sender.contains(&previous.commit),
                "on {cluster}, a hub that cannot know {previous_stamp:?} replaces it with {stamp:?}"
            );
        }
        self.slots.insert(copy, RecordedSlot { slot, commit: sent.commit });
    }
}
