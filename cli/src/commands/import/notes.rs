//! The notes that tell the user what to do next, and what the output lacks.

use serde_json::Value;

use super::fields::kind_and_name;

#[derive(Default)]
pub struct ImportNotes {
    pub lines: Vec<String>,
    /// The objects that are neither printed nor written in full. Any of them fails `--strict`.
    pub lost: Vec<String>,
}

impl ImportNotes {
    pub fn add(&mut self, line: String) {
        self.lines.push(line);
    }

    /// Adds notes that each start with the object's kind and name.
    pub fn add_about(&mut self, object: &Value, notes: impl IntoIterator<Item = String>) {
        self.lines.extend(notes.into_iter().map(|note| format!("{}: {note}", kind_and_name(object))));
    }

    pub fn append(&mut self, other: Self) {
        self.lines.extend(other.lines);
        self.lost.extend(other.lost);
    }

    /// Records that the output lacks something. `predicate` follows `subject` in the note, as in "is left out".
    pub fn add_loss(&mut self, subject: String, predicate: &str) {
        self.add(format!("{subject} {predicate}"));
        self.lost.push(subject);
    }
}
