//! Formats lines, tables and lists of names. Text from a cluster is untrusted, so lines and tables are sanitized.

use std::collections::BTreeSet;

use comfy_table::{Table, presets::NOTHING};

const MAX_NAMES_IN_CELL: usize = 3;
const COLUMN_GAP: u16 = 3;

/// Returns whether the character could move the cursor, break a line or change the direction of the text.
pub fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the unsafe characters.
pub fn sanitize(text: &str) -> String {
    let mut sanitized = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            sanitized.extend(character.escape_default());
        } else {
            sanitized.push(character);
        }
    }
    sanitized
}

/// A suggested command will be pasted into a shell, so a name from the status must be no more than a name.
pub fn is_safe_in_shell(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with('-')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Sanitizes each line, and ends it with a newline.
pub fn lines(lines: impl IntoIterator<Item: AsRef<str>>) -> String {
    lines.into_iter().map(|line| sanitize(line.as_ref()) + "\n").collect()
}

/// Formats a line of a header, whose texts all start in the same column. An empty label continues the line before.
pub fn labelled((label, text): (&str, impl AsRef<str>)) -> String {
    let label = if label.is_empty() { String::new() } else { format!("{label}:") };
    format!("{label:11}{}", text.as_ref())
}

pub fn indent(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}", "").trim_end().to_owned() + "\n").collect()
}

/// Lays out a table as kubectl does, and sanitizes each cell.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| sanitize(cell)).collect::<Vec<_>>());
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    table.trim_fmt() + "\n"
}

/// Formats a value, or a dash if there is none.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Formats the first few names and the number of others for a table cell, as in `a,b,c +2`.
pub fn names_cell(names: &BTreeSet<String>) -> String {
    let first_names = names.iter().take(MAX_NAMES_IN_CELL).map(String::as_str).collect::<Vec<_>>().join(",");
    match names.len() {
        0 => "-".into(),
        1..=MAX_NAMES_IN_CELL => first_names,
        total => format!("{first_names} +{}", total - MAX_NAMES_IN_CELL),
    }
}

/// Formats every name for a sentence, as in `a, b, c`, or gives `none`.
pub fn list_all(names: impl IntoIterator<Item: ToString>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Formats a replica count, or an autoscaler's range as in `2..10`.
pub fn replica_range(replicas: i32, max_replicas: Option<i32>) -> String {
    match max_replicas {
        Some(max_replicas) => format!("{replicas}..{max_replicas}"),
        None => replicas.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_escapes_control_characters_and_aligns_wide_ones() {
        let rows = [vec!["東京".into(), "a\x1b[2Jb\nc".into()], vec!["x".into(), "\u{202e}y".into()]];
        assert_eq!(
            table(&["NAME", "MESSAGE"], rows),
            "NAME   MESSAGE\n東京   a\\u{1b}[2Jb\\nc\nx      \\u{202e}y\n"
        );
    }
}
