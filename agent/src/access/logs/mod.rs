//! Reads the logs of an app's containers, once or for as long as the user follows them.

mod container;
mod cursor;
mod follow;
mod once;
mod source;

use std::sync::Arc;

use flotilla_proto::grpc::wire;
pub use source::MAX_SHARED_READS;
use tokio::sync::Semaphore;
use tonic::Status;

use self::source::LogSource;
use super::{app_reader::AppReader, reply::Reply};

pub async fn read(
    app: &AppReader,
    query: wire::LogsQuery,
    shared_reads: Arc<Semaphore>,
    reply: &Reply,
) -> Result<(), Status> {
    // A container's previous run has ended, so there is nothing to follow.
    let is_following = query.follow && !query.previous;
    let filter = query.filter.clone().unwrap_or_default();
    let source = LogSource::new(app.api.clone(), query, shared_reads, reply.clone())?;
    let found = app.find_pods(&filter).await?;
    found.selection.check_named_pod()?;
    if found.selection.pods.is_empty() {
        reply.notice(&found.selection.describe_mismatch()).await?;
    }
    if is_following {
        follow::follow(app, Arc::new(source), found).await
    } else {
        let selection = { found }.selection;
        once::read(&source, selection).await
    }
}
