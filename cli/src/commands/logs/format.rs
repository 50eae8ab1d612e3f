//! Writes the lines of many containers to one stream, so that no line holds the text of two.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
};

use serde_json::json;

use super::lines::{Lines, Source};
use crate::view::{
    output::OutputFormat,
    printer::{Sink, write_and_flush},
    safe_text::SafeText,
    terminal, text,
};

pub enum LogItem {
    Lines(Lines),
    /// One line for standard error.
    Note(String),
}

pub struct LogFormatter {
    has_prefix: bool,
    format: Option<OutputFormat>,
    /// Present only when the output is a terminal.
    safe_text: Option<SafeText>,
    open_line: OpenLine,
}

/// Whether the output stands in the middle of a line.
enum OpenLine {
    None,
    /// This container may continue it.
    Of(Arc<Source>),
    /// It ended a log. It gets its newline only if more follows, so that a pipe receives a single log unchanged.
    Ended,
}

impl LogFormatter {
    pub fn for_stdout(has_prefix: bool, format: Option<OutputFormat>) -> Self {
        let safe_text = io::stdout().is_terminal().then(SafeText::default);
        Self { has_prefix, format, safe_text, open_line: OpenLine::None }
    }

    fn render(&mut self, lines: Lines) -> io::Result<Vec<u8>> {
        let bytes = match self.format {
            Some(format) => render_records(&lines, format)?,
            None => self.render_text(lines),
        };
        Ok(match &mut self.safe_text {
            Some(safe_text) => safe_text.push(&bytes).into(),
            None => bytes,
        })
    }

    fn render_text(&mut self, Lines { source, bytes, is_last }: Lines) -> Vec<u8> {
        let continues = matches!(&self.open_line, OpenLine::Of(open) if *open == source);
        if bytes.is_empty() {
            if continues && is_last {
                self.open_line = OpenLine::Ended;
            }
            return bytes;
        }
        let mut output = Vec::with_capacity(bytes.len());
        if !continues && !matches!(self.open_line, OpenLine::None) {
            output.push(b'\n');
        }
        if self.has_prefix {
            let prefix = prefix(&source);
            for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
                if index > 0 || !continues {
                    output.extend_from_slice(prefix.as_bytes());
                }
                output.extend_from_slice(line);
            }
        } else {
            output.extend_from_slice(&bytes);
        }
        self.open_line = match (bytes.ends_with(b"\n"), is_last) {
            (true, _) => OpenLine::None,
            (false, true) => OpenLine::Ended,
            (false, false) => OpenLine::Of(source),
        };
        output
    }

    /// On a terminal, ends an open line, so that a notice or the shell's prompt starts on its own.
    fn close_line_on_terminal(&mut self) -> io::Result<()> {
        let Some(safe_text) = &mut self.safe_text else { return Ok(()) };
        match std::mem::replace(&mut self.open_line, OpenLine::None) {
            OpenLine::None => Ok(()),
            _ => write_and_flush(io::stdout(), safe_text.push(b"\n").as_bytes()),
        }
    }
}

fn prefix(Source { cluster, pod, container, shares_pod }: &Source) -> String {
    let container = if *shares_pod { format!("/{container}") } else { String::new() };
    text::sanitize(&format!("[{cluster}/{pod}{container}] "))
}

/// Renders each line as one line of JSON, or as one YAML document.
fn render_records(lines: &Lines, format: OutputFormat) -> io::Result<Vec<u8>> {
    let Source { cluster, pod, container, .. } = &*lines.source;
    let mut output = String::new();
    for line in String::from_utf8_lossy(&lines.bytes).split_terminator('\n') {
        let record = json!({"cluster": cluster, "pod": pod, "container": container, "line": line});
        output += &match format {
            OutputFormat::Json => format!("{record}\n"),
            OutputFormat::Yaml => format.serialize_manifests(&[record]).map_err(io::Error::other)?,
        };
    }
    Ok(output.into())
}

impl Sink for LogFormatter {
    type Item = LogItem;

    fn write(&mut self, item: LogItem) -> io::Result<()> {
        match item {
            LogItem::Lines(lines) => write_and_flush(io::stdout(), &self.render(lines)?),
            LogItem::Note(line) => self.close_line_on_terminal().map(|()| terminal::note(&line)),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        self.close_line_on_terminal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn formatter(has_prefix: bool, is_terminal: bool) -> LogFormatter {
        let safe_text = is_terminal.then(SafeText::default);
        LogFormatter { has_prefix, format: None, safe_text, open_line: OpenLine::None }
    }

    fn render(mut formatter: LogFormatter, pieces: &[(&str, &[u8], bool)]) -> Vec<u8> {
        let lines = pieces.iter().map(|&(pod, bytes, is_last)| {
            let source =
                Source { cluster: "a".into(), pod: pod.into(), container: "web".into(), shares_pod: false };
            Lines { source: Arc::new(source), bytes: bytes.into(), is_last }
        });
        lines.flat_map(|lines| formatter.render(lines).unwrap()).collect()
    }

    #[test]
    fn a_pipe_gets_the_bytes_of_the_log_but_a_safe_prefix() {
        let pieces: [(_, &[u8], _); 2] = [("p\n", b"\x1b[2J\r\nlo", false), ("p\n", b"ng\xff", true)];
        assert_eq!(render(formatter(false, false), &pieces), b"\x1b[2J\r\nlong\xff");
        assert_eq!(render(formatter(true, false), &pieces), b"[a/p\\n] \x1b[2J\r\n[a/p\\n] long\xff");
        assert_eq!(render(formatter(false, true), &pieces), b"\\u{1b}[2J\nlong\\xff");
    }

    #[test]
    fn an_unfinished_line_is_never_joined_to_another() {
        let pieces: [(_, &[u8], _); 5] = [
            ("p", b"lo", false),
            ("q", b"x\n", false),
            ("p", b"ng", false),
            ("p", b"", true),
            ("p", b"new\n", false),
        ];
        assert_eq!(render(formatter(true, false), &pieces), b"[a/p] lo\n[a/q] x\n[a/p] ng\n[a/p] new\n");
    }

    #[test]
    fn json_has_one_record_for_each_line() {
        let formatter = LogFormatter { format: Some(OutputFormat::Json), ..formatter(true, false) };
        let output = String::from_utf8(render(formatter, &[("p", b"one\n\n", false)])).unwrap();
        let records: Vec<serde_json::Value> = output.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(
            records,
            ["one", ""].map(|line| json!({"cluster": "a", "pod": "p", "container": "web", "line": line}))
        );
    }
}
