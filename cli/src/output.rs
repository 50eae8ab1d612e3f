//! All that reaches the terminal. Text from the cluster is made harmless here.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// In a form that kubectl reads.
    pub fn render_objects(self, objects: &[serde_json::Value]) -> anyhow::Result<String> {
        match self {
            Self::Json => {
                self.render(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}))
            }
            Self::Yaml => objects.iter().map(|object| Ok(format!("---\n{}", self.render(object)?))).collect(),
        }
    }

    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes())?;
    Ok(stdout.flush()?)
}

/// One line on standard error.
pub fn note(text: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// Whether the failure is only that `head` or the like has read enough.
pub fn reader_left(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Spells out the characters that could move the cursor, break a line or reorder the text.
pub fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Columns as kubectl sets them.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt() + "\n"
}

/// A cell for a value that may be unknown.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// The first few names, and how many more there are.
pub fn some_of(names: &BTreeSet<String>) -> String {
    let first = names.iter().take(3).map(String::as_str).collect::<Vec<_>>().join(",");
    match names.len() {
        0 => "-".into(),
        1..=3 => first,
        all => format!("{first} +{}", all - 3),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_stay_text_and_wide_characters_stay_aligned() {
        let rows = [vec!["東京".into(), "a\x1b[2Jb\nc".into()], vec!["x".into(), "\u{202e}y".into()]];
        assert_eq!(
            table(&["NAME", "MESSAGE"], rows),
            "NAME   MESSAGE\n東京   a\\u{1b}[2Jb\\nc\nx      \\u{202e}y\n"
        );
    }
}
