//! Sinks: a relation's changes, delivered on a thread of their own. It knows nothing of sources
//! or SQL.

mod envelope;
mod folder;

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use arrow::datatypes::SchemaRef;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use viewmill_change::{ChangeBatch, Code, Epoch, Error, OptionList, Result};

use envelope::Wrapper;
use folder::Folder;

/// How many epochs may wait for a sink before the engine does.
const MAX_WAITING_EPOCHS: usize = 8;

/// None is the orderly end.
type Delivery = Option<(Epoch, Vec<ChangeBatch>)>;

/// A sink whose options have been checked, and which has touched nothing yet.
pub struct Prepared(Option<(Wrapper, Folder)>);

impl Prepared {
    /// For rows of `schema`, which `key` tells apart if there is one. A `path` is relative to `base`.
    pub fn new(
        mut options: OptionList,
        base: &Path,
        schema: &SchemaRef,
        key: Option<&[usize]>,
    ) -> Result<Self> {
        let to_file = options.choice("connector", &[("file", true), ("null", false)])?;
        let to_file = to_file.ok_or_else(|| options.missing("connector"))?;
        let wrapper = Wrapper::new(&mut options, schema, key)?;
        let folder =
            to_file.then(|| Folder::new(&mut options, base, wrapper.schema())).transpose()?;
        options.finish()?;
        Ok(Self(folder.map(|folder| (wrapper, folder))))
    }

    pub fn start(self) -> Result<Sink> {
        let Some((wrapper, mut folder)) = self.0 else {
            return Ok(Sink { running: None, failure: Arc::default() });
        };
        folder.claim()?;
        let ((queue, deliveries), failure) =
            (bounded(MAX_WAITING_EPOCHS), Arc::new(OnceLock::new()));
        let report = failure.clone();
        let thread = std::thread::Builder::new().name("sink".into()).spawn(move || {
            if let Err(error) = Error::catch(|| deliver(&deliveries, wrapper, folder)) {
                report.get_or_init(|| error);
            }
        })?;
        Ok(Sink { running: Some((queue, thread)), failure })
    }
}

fn deliver(
    deliveries: &Receiver<Delivery>,
    mut wrapper: Wrapper,
    mut folder: Folder,
) -> Result<()> {
    loop {
        let delivery = match folder.deadline() {
            Some(deadline) => deliveries.recv_deadline(deadline),
            None => deliveries.recv().map_err(RecvTimeoutError::from),
        };
        match delivery {
            Ok(Some((epoch, changes))) => match wrapper.wrap(epoch, &changes) {
                Ok(records) => folder.write(epoch, &records)?,
                Err(error) => return folder.publish().and(Err(error)),
            },
            Err(RecvTimeoutError::Timeout) => folder.publish()?,
            Ok(None) => return folder.close(),
            Err(RecvTimeoutError::Disconnected) => return folder.publish(),
        }
    }
}

/// A running sink. The `null` sink has no thread, and drops what it is sent.
pub struct Sink {
    running: Option<(Sender<Delivery>, JoinHandle<()>)>,
    failure: Arc<OnceLock<Error>>,
}

impl Sink {
    /// Hands over one epoch's changes, and waits if the sink is behind.
    pub fn send(&self, epoch: Epoch, changes: Vec<ChangeBatch>) {
        if let Some((queue, _)) = &self.running {
            // A sink that has failed says why when it is checked.
            let _ = queue.send(Some((epoch, changes)));
        }
    }

    /// Fails if the sink has stopped.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until all that was sent has been delivered, and stops.
    pub fn close(&mut self) -> Result<()> {
        if let Some((queue, _)) = &self.running {
            let _ = queue.send(None);
        }
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        if let Some((queue, thread)) = self.running.take() {
            drop(queue);
            thread.join().map_err(|_| Code::Internal.error("the sink's thread was lost"))?;
        }
        self.check()
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
