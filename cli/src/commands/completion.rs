//! `flotilla completion`: prints a shell's completion script.

use anyhow::Result;

use crate::view::terminal;

#[derive(clap::Args)]
pub struct CompletionArgs {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(mut root_command: clap::Command, args: CompletionArgs) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root_command, "flotilla", &mut script);
    terminal::print(&String::from_utf8(script)?)
}
