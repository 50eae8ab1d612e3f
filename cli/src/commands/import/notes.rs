//! The notes that tell the user what could not be imported, and what will differ.

use serde_json::Value;

use super::fields::{kind_and_name, remaining_fields};

#[derive(Default)]
pub struct ImportNotes {
    pub lines: Vec<String>,
}

impl ImportNotes {
    pub fn add(&mut self, line: String) {
        self.lines.push(line);
    }

    /// Adds notes that each start with the object's kind and name.
    pub fn add_about(&mut self, object: &Value, notes: impl IntoIterator<Item = String>) {
        self.lines.extend(notes.into_iter().map(|note| format!("{}: {note}", kind_and_name(object))));
    }

    /// Adds a note about the fields that are still in the object after its conversion, if there are any.
    pub fn add_remaining_fields(&mut self, object: &Value) {
        let fields = remaining_fields(object);
        if !fields.is_empty() {
            self.add_about(object, [format!("cannot express {}", fields.join(", "))]);
        }
    }

    /// Adds a note if the object's name differs from the app's, for a kind of child that is always named after its app.
    pub fn add_rename(&mut self, object: &Value, app_name: &Value) {
        if object["metadata"]["name"] != *app_name {
            self.add(format!(
                "{} will be named {app_name}; delete the old one afterwards",
                kind_and_name(object)
            ));
        }
    }
}
