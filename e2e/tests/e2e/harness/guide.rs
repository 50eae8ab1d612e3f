//! Follows a page of the manual: runs its `sh` blocks in order, and compares what they print with its `text` blocks.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{shell::Shell, wait};
use wildmatch::WildMatch;

pub struct Guide<'a> {
    shell: &'a Shell,
    /// Each script, with the lines that it must print.
    steps: VecDeque<(String, Vec<String>)>,
}

impl<'a> Guide<'a> {
    /// In a `text` block, `...` stands for anything, and the width of a space does not matter.
    pub fn new(page: &str, shell: &'a Shell) -> Self {
        let mut steps = VecDeque::<(_, Vec<_>)>::new();
        for block in page.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", script) => steps.push_back((script.to_owned(), Vec::new())),
                ("text", printed) => steps.back_mut().unwrap().1.extend(normalised(printed)),
                _ => {}
            }
        }
        Self { shell, steps }
    }

    /// Runs each step. One that only reads is repeated until it prints what the page shows, as a reader would.
    pub fn follow_to_end(mut self) -> Result<()> {
        while !self.steps.is_empty() {
            self.follow_next()?;
        }
        Ok(())
    }

    pub fn follow_next(&mut self) -> Result<()> {
        let (script, expected) = self.steps.pop_front().context("the page has no more commands")?;
        let attempt = || {
            let printed = self.shell.run(&format!("exec 2>&1\nset +e\n{script}\necho \"exit $?\""))?;
            let lines = normalised(&printed);
            let shows_error = expected.iter().any(|line| line.starts_with("error"));
            let has_error = lines.iter().any(|line| line.to_lowercase().starts_with("error"));
            ensure!(
                (printed.ends_with("exit 0\n") && !has_error) || shows_error,
                "{script} failed: {printed}"
            );
            for wanted in &expected {
                let pattern = WildMatch::new(&wanted.replace("...", "*"));
                ensure!(
                    lines.iter().any(|line| pattern.matches(line)),
                    "{script} does not print {wanted}:\n{printed}"
                );
            }
            Ok(())
        };
        let reads = ["flotilla inventory", "flotilla status", "flotilla doctor", " get "];
        let only_reads = script.lines().all(|line| reads.iter().any(|command| line.contains(command)));
        if only_reads { wait::until("the output on the page", attempt) } else { attempt() }
    }
}

fn normalised(text: &str) -> Vec<String> {
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.filter(|line| !line.is_empty()).collect()
}
