//! Shows a few lines of progress while a command waits.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::{output::OutputArg, terminal, text};

/// Redraws its lines in place on a terminal, and prints only the new lines to a pipe. With `-o` it shows nothing.
///
/// Drop it before printing anything else, because a terminal is redrawn one last time then.
pub struct ProgressLines {
    output: OutputArg,
    /// indicatif hides this unless standard output is a terminal that can move its cursor.
    bar: ProgressBar,
    shown_lines: Vec<String>,
}

impl ProgressLines {
    pub fn new(output: OutputArg) -> Result<Self> {
        let target =
            if output.is_text() { ProgressDrawTarget::stdout() } else { ProgressDrawTarget::hidden() };
        let bar = ProgressBar::with_draw_target(None, target)
            .with_style(ProgressStyle::with_template("{msg}")?)
            .with_finish(ProgressFinish::AndLeave);
        Ok(Self { output, bar, shown_lines: Vec::new() })
    }

    pub fn update(&mut self, lines: Vec<String>) -> Result<()> {
        if !self.output.is_text() || lines == self.shown_lines {
            return Ok(());
        }
        if self.bar.is_hidden() {
            terminal::print(&text::lines(lines.iter().filter(|line| !self.shown_lines.contains(line))))?;
        } else {
            self.bar.set_message(text::lines(&lines).trim_end().to_owned());
        }
        self.shown_lines = lines;
        Ok(())
    }
}
