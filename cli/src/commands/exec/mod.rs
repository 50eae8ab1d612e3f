//! `flotilla exec`: runs a command in one of an app's pods.

mod local_terminal;

use std::{
    io::{self, IsTerminal, Read},
    process::ExitCode,
    thread,
};

use anyhow::{Result, bail};
use flotilla_proto::grpc::wire::{ExecQuery, output::Output, query::Query};

use self::local_terminal::{RawMode, Signals};
use super::pod_choice::PodChoiceArgs;
use crate::{
    client::{
        ApiClient,
        session::{RelayInput, SessionRequest},
    },
    view::{
        printer::{Sink, print_with, write_and_flush},
        safe_text::SafeText,
        terminal, text,
    },
};

#[derive(clap::Args)]
pub struct ExecArgs {
    #[command(flatten)]
    pod: PodChoiceArgs,

    /// The container [default: the pod's main container]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,

    /// Pass standard input to the command
    #[arg(short = 'i', long)]
    stdin: bool,

    /// Give the command a terminal; use it with -i
    #[arg(short, long)]
    tty: bool,

    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(client: &ApiClient, args: ExecArgs) -> Result<ExitCode> {
    let ExecArgs { pod, container, stdin, tty: wants_tty, command } = args;
    let tty = wants_tty && stdin && terminal::is_interactive();
    if wants_tty && !tty {
        let reason = if stdin { "standard input is not a terminal" } else { "-t needs -i" };
        terminal::warn(&format!("{reason}, so the command runs without a TTY"));
    }
    let request =
        SessionRequest::Exec { target: pod.target(client), command: command.clone(), ports: vec![] };
    let session = client.open_session(&request).await?;
    let query = Query::Exec(ExecQuery { filter: Some(pod.filter(container)), command, stdin, tty });
    let first_size = tty.then(local_terminal::size).flatten();
    let attached = session.relays().attach(pod.cluster.as_str(), query, first_size.clone()).await;
    let (mut relay, _) = attached.map_err(|status| pod.failure(&status))?;

    // The signals are caught first, so that none can end the process while the terminal is raw.
    let mut signals = Signals::catch()?;
    let _raw_mode = tty.then(RawMode::enter).transpose()?;
    let input = relay.input.clone();
    if stdin {
        let input = input.clone();
        // A read of standard input cannot be cancelled. The runtime would wait for it at exit, but not for this thread.
        thread::Builder::new().spawn(move || pass_stdin(&input))?;
    }
    let print_output = print_with(CommandOutput::new(tty), async |printer| {
        while let Some(output) = relay.next().await.map_err(|status| pod.failure(&status))? {
            match output {
                Output::ExitCode(code) => return Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX))),
                output => printer.print(output).await,
            }
        }
        bail!("{}: the command ended without an exit code", pod.cluster)
    });
    tokio::select! {
        code = print_output => code,
        code = signals.wait_for_end() => Ok(code),
        Err(error) = local_terminal::pass_resizes(&input, first_size), if tty => Err(error.into()),
    }
}

fn pass_stdin(input: &RelayInput) {
    let mut buffer = vec![0; RelayInput::MAX_DATA_BYTES];
    loop {
        let length = match io::stdin().read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            // A terminal that has been closed gives an error where a pipe gives its end.
            result => result.unwrap_or(0),
        };
        if !input.send_blocking(RelayInput::from_read(&buffer[..length])) || length == 0 {
            return;
        }
    }
}

/// Writes the command's output. It is made safe for a terminal, unless the user has handed that over with `-t`.
struct CommandOutput {
    safe_stdout: Option<SafeText>,
    safe_stderr: Option<SafeText>,
    line_end: &'static str,
}

impl CommandOutput {
    fn new(tty: bool) -> Self {
        let [safe_stdout, safe_stderr] = [io::stdout().is_terminal(), io::stderr().is_terminal()]
            .map(|is_terminal| (is_terminal && !tty).then(SafeText::default));
        Self { safe_stdout, safe_stderr, line_end: if tty { "\r\n" } else { "\n" } }
    }
}

fn write_chunk(stream: impl io::Write, safe_text: &mut Option<SafeText>, bytes: &[u8]) -> io::Result<()> {
    match safe_text {
        Some(safe_text) => write_and_flush(stream, safe_text.push(bytes).as_bytes()),
        None => write_and_flush(stream, bytes),
    }
}

impl Sink for CommandOutput {
    type Item = Output;

    fn write(&mut self, output: Output) -> io::Result<()> {
        match output {
            Output::Stdout(bytes) => write_chunk(io::stdout(), &mut self.safe_stdout, &bytes),
            Output::Stderr(bytes) => write_chunk(io::stderr(), &mut self.safe_stderr, &bytes),
            Output::Notice(notice) => {
                write_and_flush(io::stderr(), (text::sanitize(&notice) + self.line_end).as_bytes())
            }
            _ => Ok(()),
        }
    }

    fn finish(&mut self) -> io::Result<()> {
        let [stdout, stderr] = [&mut self.safe_stdout, &mut self.safe_stderr]
            .map(|safe_text| safe_text.as_mut().map(SafeText::finish).unwrap_or_default());
        write_and_flush(io::stdout(), stdout.as_bytes())?;
        write_and_flush(io::stderr(), stderr.as_bytes())
    }
}
