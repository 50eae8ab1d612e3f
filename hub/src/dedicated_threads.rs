//! Threads that are set aside for one kind of work, so that it and the main runtime cannot delay each other.
//!
//! Their number is fixed, unlike that of tokio's blocking threads, because the allocator keeps memory for each thread.

use anyhow::Context;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::JoinHandle,
};

pub struct DedicatedThreads {
    handle: Handle,
    /// Only `drop` takes it.
    runtime: Option<Runtime>,
}

impl DedicatedThreads {
    pub fn start(name: &str, count: usize) -> anyhow::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(count)
            .thread_name(name)
            .enable_all()
            .build()
            .with_context(|| format!("cannot start the {name} threads"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn count(&self) -> usize {
        self.handle.metrics().num_workers()
    }

    pub fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.handle.spawn(task)
    }

    /// Runs `task` on these threads and returns its result. The task is finished even if the caller stops waiting.
    pub async fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        // The threads outlive this borrow of them, so a task can only fail by panicking.
        self.spawn(task).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl Drop for DedicatedThreads {
    /// Stops the threads without waiting for them, which tokio does not allow in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use super::*;

    #[tokio::test]
    async fn a_timer_fires_while_the_main_runtime_is_blocked() {
        let threads = DedicatedThreads::start("test", 1).unwrap();
        let (fired, wait_for_timer) = mpsc::channel();
        threads.spawn(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            fired.send(())
        });
        wait_for_timer.recv_timeout(Duration::from_secs(30)).unwrap();
    }
}
