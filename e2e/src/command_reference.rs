//! Generates the command reference from the programs' help.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{programs, sandbox};

fn help(command_line: &[&str]) -> Result<String> {
    let (program, commands) = command_line.split_first().context("no program")?;
    sandbox::run(Command::new(programs::folder()?.join(program)).args(commands).arg("-h").env_clear())
}

pub fn page(notice: &str) -> Result<String> {
    let mut page = format!("<!-- {notice} -->\n\n# Command reference\n");
    for program in ["flotilla", "flotilla-hub", "flotilla-agent"] {
        page += &format!("\n## {program}\n\n```text\n{}```\n", help(&[program])?);
        add_commands(&mut page, &[program])?;
    }
    Ok(page.lines().map(|line| format!("{}\n", line.trim_end())).collect())
}

/// Adds a section for each leaf subcommand. If the command is itself a leaf, this returns its help instead.
fn add_commands(page: &mut String, command_line: &[&str]) -> Result<Option<String>> {
    let text = help(command_line)?;
    let Some(commands) = text.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")) else {
        return Ok(Some(text));
    };
    let names = commands
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|&name| name != "help") {
        let command_line = [command_line, &[name]].concat();
        let (title, Some(help)) = (command_line.join(" "), add_commands(page, &command_line)?) else {
            continue;
        };
        ensure!(help.contains("Example"), "the help of `{title}` has no example");
        ensure!(help.contains("--output") || ["completion", "exec"].contains(&name), "`{title}` takes no -o");
        let parts: Vec<_> =
            help.trim_end().split("\n\n").filter(|part| !part.starts_with("Connection:")).collect();
        *page += &format!("\n### {title}\n\n```text\n{}\n```\n", parts.join("\n\n"));
    }
    Ok(None)
}
