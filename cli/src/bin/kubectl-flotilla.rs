//! The kubectl plugin. kubectl finds it by its file name, and it runs the `flotilla` in the same folder.

use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let Err(error) = run_flotilla().map(std::process::exit);
    eprintln!("error: cannot run flotilla, which must be in the same folder as kubectl-flotilla: {error}");
    ExitCode::FAILURE
}

/// Runs `flotilla` with this process's arguments, and returns its exit code. On Unix it replaces this process, and so
/// returns only if it fails.
fn run_flotilla() -> std::io::Result<i32> {
    let file_name = format!("flotilla{}", std::env::consts::EXE_SUFFIX);
    let mut command = Command::new(std::env::current_exe()?.with_file_name(file_name));
    command.args(std::env::args_os().skip(1));
    #[cfg(unix)]
    {
        use std::os::unix::process::CommandExt;
        // The usage lines in the help then show the command as the user typed it.
        Err(command.arg0("kubectl flotilla").exec())
    }
    #[cfg(not(unix))]
    Ok(command.status()?.code().unwrap_or(1))
}
