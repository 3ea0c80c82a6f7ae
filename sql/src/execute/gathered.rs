//! An operator that has a thread of its own compute each partition of its input, and gives their
//! batches one partition after the other. An error comes where it would on one thread. The threads
//! stop within milliseconds once nobody reads.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_execution::{SendableRecordBatchStream, TaskContext};
use datafusion_physical_expr::PhysicalExpr;
use datafusion_physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use viewmill_change::{Code, Error, Result};
use viewmill_plan::{check_watch, from_datafusion, make_room, to_datafusion, watched};
use viewmill_spill::Memory;

use super::operators::Operator;
use super::threads::block_on;
use crate::STACK_BYTES;
use crate::supply::plain_properties;

/// How many batches a thread may be ahead of its reader.
const WAITING_BATCHES: usize = 16;

enum Message {
    Rows(Result<RecordBatch>),
    /// Memory is short, and only the statement's own thread can have room made for so many bytes.
    NeedsRoom(usize, oneshot::Sender<Result<()>>),
}

#[derive(Clone)]
pub(super) struct Gathered {
    parts: Operator,
    memory: Memory,
    properties: Arc<PlanProperties>,
}

impl Gathered {
    pub fn new(parts: Operator, memory: Memory) -> Self {
        Self { properties: plain_properties(parts.schema(), 1), parts, memory }
    }

    fn start(&self, part: usize, context: Arc<TaskContext>) -> Result<mpsc::Receiver<Message>> {
        let (reader, messages) = mpsc::channel(WAITING_BATCHES);
        let (this, sort_threads) = (self.clone(), Handle::try_current().ok());
        let work = move || {
            let _entered = sort_threads.as_ref().map(Handle::enter);
            if let Err(error) = Error::catch(|| this.compute(part, context, &reader)) {
                let _ = reader.blocking_send(Message::Rows(Err(error)));
            }
        };
        std::thread::Builder::new().name("query".into()).stack_size(STACK_BYTES).spawn(work)?;
        Ok(messages)
    }

    fn compute(
        &self,
        part: usize,
        context: Arc<TaskContext>,
        reader: &mpsc::Sender<Message>,
    ) -> Result<()> {
        let unread = || Code::Cancelled.error("the query has ended");
        let watch = || if reader.is_closed() { Err(unread()) } else { Ok(()) };
        let room = |bytes| {
            if self.memory.has_room(bytes) {
                return Ok(());
            }
            let (reply, answer) = oneshot::channel();
            reader.blocking_send(Message::NeedsRoom(bytes, reply)).map_err(|_| unread())?;
            answer.blocking_recv().map_err(|_| unread())?
        };
        watched(&watch, &room, None, || {
            let mut batches = self.parts.execute(part, context).map_err(from_datafusion)?;
            while let Some(rows) = block_on(batches.try_next())?.map_err(from_datafusion)? {
                // A kernel that was stopped may have given any value.
                check_watch()?;
                reader.blocking_send(Message::Rows(Ok(rows))).map_err(|_| unread())?;
            }
            Ok(())
        })
    }
}

impl fmt::Debug for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.parts.fmt(f)
    }
}

impl DisplayAs for Gathered {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Gathered {
    fn name(&self) -> &str {
        "Gathered"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Operator> {
        vec![&self.parts]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion_common::Result<TreeNodeRecursion>,
    ) -> datafusion_common::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Operator>,
    ) -> datafusion_common::Result<Operator> {
        Ok(Arc::new(Self::new(inputs.remove(0), self.memory.clone())))
    }

    fn execute(
        &self,
        _: usize,
        context: Arc<TaskContext>,
    ) -> datafusion_common::Result<SendableRecordBatchStream> {
        let this = self.clone();
        // No thread starts until the first batch is wanted.
        let started = stream::once(async move {
            let parts = 0..this.parts.output_partitioning().partition_count();
            let start = |part| this.start(part, context.clone());
            let all = parts.map(start).collect::<Result<Vec<_>>>()?;
            let read = |mut one: mpsc::Receiver<_>| stream::poll_fn(move |cx| one.poll_recv(cx));
            Ok::<_, Error>(stream::iter(all).flat_map(read).map(Ok::<_, Error>))
        });
        let batches = started.try_flatten().try_filter_map(|message| {
            future::ready(match message {
                Message::Rows(rows) => rows.map(Some),
                Message::NeedsRoom(bytes, reply) => {
                    let _ = reply.send(make_room(bytes));
                    Ok(None)
                }
            })
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(to_datafusion))))
    }
}
