//! Copies the agents' notes into the rows, within limits that keep the status small.

use flotilla_crds::{ClusterRow, Note};
use flotilla_proto::Cause;

use crate::{format::plural, model::AppCopy};

const MAX_NOTES_IN_ROW: usize = 8;
/// For the messages of all rows together.
const MAX_BYTES: usize = 32 * 1024;
const MORE: &str = "More";

/// The notes are sorted, so that the order in which an agent finds them causes no write.
pub(super) fn of_copy(copy: &AppCopy) -> Vec<Note> {
    let to_note = |cause: &Cause| Note { reason: cause.reason.to_string(), message: cause.message.clone() };
    let mut notes: Vec<_> =
        copy.health().details.iter().flat_map(|details| &details.notes).map(to_note).collect();
    notes.sort();
    notes.dedup();
    if notes.len() > MAX_NOTES_IN_ROW {
        let left_out = notes.drain(MAX_NOTES_IN_ROW - 1..).count();
        notes.push(Note {
            reason: MORE.into(),
            message: format!("{} not shown", plural(left_out, "more note")),
        });
    }
    notes
}

/// Replaces the notes of the rows that are past the limit with one that says so.
pub(super) fn limit(rows: &mut [ClusterRow]) {
    let mut bytes = 0;
    for row in rows.iter_mut().filter(|row| !row.notes.is_empty()) {
        bytes += row.notes.iter().map(|note| note.message.len()).sum::<usize>();
        if bytes > MAX_BYTES {
            row.notes =
                vec![Note { reason: MORE.into(), message: "its notes do not fit in the status".into() }];
        }
    }
}
