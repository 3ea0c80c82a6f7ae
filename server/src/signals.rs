//! SIGINT and SIGTERM, which both ask the process to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};
use viewmill_change::Result;

pub(crate) struct Signals([Signal; 2]);

impl Signals {
    /// From now on neither signal kills the process. It must be called in a runtime.
    pub fn new() -> Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// Calls `stop` on another thread at the first SIGINT or SIGTERM. It is for a process that runs no
/// [`Server`](crate::Server).
pub fn on_stop_signal(stop: impl FnOnce() + Send + 'static) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut signals = runtime.block_on(async { Signals::new() })?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        runtime.block_on(signals.next());
        stop();
    })?;
    Ok(())
}
