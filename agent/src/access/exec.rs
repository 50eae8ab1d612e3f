//! Runs a command in one of an app's containers.

use flotilla_proto::{
    grpc::wire::{self, input::Input, output::Output},
    truncate_message,
};
use kube::api::AttachParams;
use serde_json::{Value, json};
use tonic::Status;
use tracing::info;

use super::{
    app_reader::AppReader,
    channels::{self, ChannelReader, ChannelWriter},
    reply::{Inputs, Reply},
    selection,
};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
/// It carries a Status when the command has ended.
const OUTCOME: u8 = 3;
const RESIZE: u8 = 4;

pub async fn run(
    app: &AppReader,
    query: wire::ExecQuery,
    inputs: Inputs,
    reply: &Reply,
) -> Result<(), Status> {
    let wire::ExecQuery { filter, command, stdin, tty } = query;
    let program =
        command.first().ok_or_else(|| Status::invalid_argument("give a command to run, after --"))?;
    let target = app.find_pods(&selection::for_one_pod(filter)).await?.selection.pick_running()?;
    // Arguments may hold secrets. So may the first word, if a whole command line was quoted by mistake.
    let program = truncate_message(program.split_whitespace().next().unwrap_or_default());
    info!(app = %app.app_id, pod = target.pod, container = target.container, program, "running a command for a user");

    // A terminal has one output.
    let params = AttachParams::default().container(&target.container).stdin(stdin).stderr(!tty).tty(tty);
    let (writer, reader) =
        channels::connect(&app.api, app.api.pods().exec(&target.pod, command, &params)).await?;
    reply.send(Output::Attached(target)).await?;
    tokio::select! {
        outcome = pass_output(reader, reply) => outcome,
        outcome = pass_input(writer, inputs, &params, reply) => outcome,
    }
}

/// Returns only if the query has been ended.
async fn pass_input(
    mut writer: ChannelWriter,
    mut inputs: Inputs,
    params: &AttachParams,
    reply: &Reply,
) -> Result<(), Status> {
    let mut is_stdin_open = params.stdin;
    loop {
        match writer.next_input(&mut inputs).await? {
            Input::Data(data) if is_stdin_open => writer.write(STDIN, &data).await,
            Input::EndOfData(true) if is_stdin_open => {
                is_stdin_open = false;
                writer.close(STDIN).await;
                if !writer.can_close_channels {
                    let sentence =
                        "the command cannot be told that its input has ended; that needs Kubernetes 1.30";
                    reply.notice(sentence).await?;
                }
            }
            Input::Resize(wire::TerminalSize { columns, rows }) if params.tty => {
                let [width, height] = [columns, rows].map(|cells| u16::try_from(cells).unwrap_or(u16::MAX));
                writer.write(RESIZE, json!({"Width": width, "Height": height}).to_string().as_bytes()).await;
            }
            _ => {}
        }
    }
}

async fn pass_output(mut reader: ChannelReader, reply: &Reply) -> Result<(), Status> {
    while let Some((channel, data)) = reader.next().await? {
        match channel {
            STDOUT => channels::pass_on(reply, data, Output::Stdout).await?,
            STDERR => channels::pass_on(reply, data, Output::Stderr).await?,
            OUTCOME => return reply.send(Output::ExitCode(exit_code(&data)?)).await,
            _ => {}
        }
    }
    Err(Status::aborted("the connection to the pod closed before the command had ended"))
}

/// Reads the exit code from a Status, or else the reason why the command did not run.
fn exit_code(outcome: &[u8]) -> Result<i32, Status> {
    let status: Value = serde_json::from_slice(outcome).unwrap_or_default();
    if status["status"] == "Success" {
        return Ok(0);
    }
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let code = causes.find(|cause| cause["reason"] == "ExitCode").and_then(|cause| cause["message"].as_str());
    code.and_then(|code| code.parse().ok()).ok_or_else(|| {
        let text = String::from_utf8_lossy(outcome);
        let message = status["message"].as_str().unwrap_or(&text);
        Status::failed_precondition(format!("cannot run the command: {message}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_outcome_is_an_exit_code_or_the_reason_why_there_is_none() {
        let read = |text: &str| exit_code(text.as_bytes()).map_err(|status| status.message().to_owned());
        assert_eq!(read(r#"{"status": "Success"}"#), Ok(0));
        assert_eq!(read(r#"{"details": {"causes": [{"reason": "ExitCode", "message": "42"}]}}"#), Ok(42));
        assert_eq!(
            read(r#"{"message": "no such file"}"#),
            Err("cannot run the command: no such file".into())
        );
        assert_eq!(read("not JSON"), Err("cannot run the command: not JSON".into()));
    }
}
