//! Carries commands to the workers of other processes, and their replies back, on one of timely's
//! channels. Each worker of the first process speaks for those at its place in the others.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use timely::Bincode;
use timely::communication::{Pull, Push};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::worker::Worker;
use viewmill_change::{Code, Epoch, Result, cbor};

pub(crate) struct Relay {
    outgoing: Vec<Box<dyn Push<Bincode<ByteBuf>>>>,
    incoming: Box<dyn Pull<Bincode<ByteBuf>>>,
    /// A message wakes a worker only while the channel's dataflow lasts, which this sees to.
    _open: InputHandle<Epoch, CapacityContainerBuilder<Vec<()>>>,
}

impl Relay {
    pub fn new(worker: &mut Worker) -> Self {
        let (address, mut open) = ([worker.next_dataflow_index()], InputHandle::new());
        let (outgoing, incoming) = worker.dataflow(|scope| {
            open.to_stream(scope);
            scope.worker().allocate(scope.worker().new_identifier(), address.into())
        });
        Self { outgoing, incoming, _open: open }
    }

    pub fn send(&mut self, worker: usize, message: &impl Serialize) -> Result<()> {
        self.outgoing[worker].send(ByteBuf::from(cbor::encode(message)?).into());
        self.outgoing[worker].done();
        Ok(())
    }

    /// Runs the worker's dataflows until a message comes, or it `must_stop`.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        worker: &mut Worker,
        must_stop: impl Fn() -> bool,
    ) -> Result<T> {
        while !must_stop() {
            match self.incoming.recv() {
                Some(message) => return cbor::decode(&message),
                None => drop(worker.step_or_park(None)),
            }
        }
        Err(Code::Stopping.error("the workers have stopped"))
    }
}
