//! Renews the Lease in a task on the Lease's thread, and tells the leader when it must stop.

use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep, sleep_until},
};

use super::lease::{HeldLease, LeaseClient};
use crate::dedicated_threads::DedicatedThreads;

#[derive(Debug, thiserror::Error)]
pub enum LeaseLoss {
    #[error("the Lease could not be renewed in time")]
    Expired,
    #[error("another replica holds the Lease")]
    TakenOver,
}

/// The Lease is renewed for as long as this exists.
pub struct Leadership {
    renewals: JoinHandle<LeaseLoss>,
    /// When the leader must stop. Each renewal moves it.
    deadline: watch::Receiver<Instant>,
}

impl Leadership {
    pub(super) fn start(lease_thread: &DedicatedThreads, client: LeaseClient, held: HeldLease) -> Self {
        let (deadline_sender, deadline) = watch::channel(client.deadline_of(&held));
        Self { renewals: lease_thread.spawn(keep_renewing(client, held, deadline_sender)), deadline }
    }

    /// Waits until this process must stop leading.
    ///
    /// The deadline is timed here as well as in the renewal task. When a paused process resumes, the leader may run
    /// before that task does.
    pub async fn lost(&mut self) -> LeaseLoss {
        loop {
            let deadline = *self.deadline.borrow_and_update();
            tokio::select! {
                biased;
                loss = &mut self.renewals => return loss.unwrap_or(LeaseLoss::Expired),
                Ok(()) = self.deadline.changed() => {}
                () = sleep_until(deadline) => return LeaseLoss::Expired,
            }
        }
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

async fn keep_renewing(
    client: LeaseClient,
    mut held: HeldLease,
    deadline_sender: watch::Sender<Instant>,
) -> LeaseLoss {
    loop {
        let deadline = client.deadline_of(&held);
        deadline_sender.send_replace(deadline);
        held = tokio::select! {
            biased;
            () = sleep_until(deadline) => return LeaseLoss::Expired,
            renewed = renew_when_due(&client, held) => match renewed {
                Some(renewed) => renewed,
                None => return LeaseLoss::TakenOver,
            },
        };
    }
}

/// Retries until the Lease is renewed. Returns `None` if this process no longer holds it.
async fn renew_when_due(client: &LeaseClient, held: HeldLease) -> Option<HeldLease> {
    let HeldLease { mut lease, written_at } = held;
    sleep_until(written_at + client.lease_duration / 3).await;
    loop {
        if let Ok(renewed) = client.acquire_or_renew(Some(lease.clone())).await {
            return Some(renewed);
        }
        // The write may have succeeded without an answer, or someone else may have edited the Lease.
        match client.read().await {
            Ok(Some(current)) if client.is_holder_of(&current) => lease = current,
            Ok(_) => return None,
            Err(_) => {}
        }
        sleep(client.lease_duration / 30).await;
    }
}
