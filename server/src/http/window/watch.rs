//! A result that a window keeps current, by running its query again whenever it may have changed.
//!
//! That works for any query and any policy, and holds no state for a page of a large view. The
//! engine's cache answers while nothing that the query reads has changed.

use std::time::{Duration, Instant};

use serde::Deserialize;
use tokio::task::JoinHandle;
use viewmill_change::{Code, Epoch, Result};
use viewmill_engine::{Client, Outcome};
use viewmill_sql::{Path, Statement};

use super::{Outgoing, Seat, refusal, shown};
use crate::http::parameters::{self, Parameters};
use crate::http::with_client;

const MAX_ROWS: usize = 10_000;
const MIN_REST: Duration = Duration::from_millis(120);
/// The clock, a lake table's files and a source's troubles change with no epoch.
const MAX_REST: Duration = Duration::from_secs(1);
/// A watch rests this many times as long as its query took, to leave time for other work.
const REST_FACTOR: u32 = 4;

/// A query, or the name of a view whose operators are wanted.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watched {
    #[serde(default)]
    sql: String,
    #[serde(default)]
    parameters: Parameters,
    operators: Option<String>,
}

/// Dropping it cancels its query.
pub(super) struct Watch {
    pub watched: Watched,
    task: JoinHandle<()>,
}

impl Watch {
    pub fn start(seat: &Seat, id: u64, watched: Watched, access_changes: u64) -> Self {
        let task = tokio::spawn(keep_current(seat.clone(), id, watched.clone(), access_changes));
        Self { watched, task }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn keep_current(seat: Seat, id: u64, watched: Watched, access_changes: u64) {
    let mut last = None;
    loop {
        let started = Instant::now();
        let version = seat.context.service.version();
        let (own, watched) = (seat.clone(), watched.clone());
        let run = move |client: &mut Client| run(&own, client, &watched);
        let (epoch, fields) =
            match with_client(&seat.context, seat.login.clone(), seat.address, run).await {
                Ok((epoch, fields)) => (epoch, Ok(fields)),
                Err(error) => (0, Err(error)),
            };
        let rest = (started.elapsed() * REST_FACTOR).max(MIN_REST);
        if last.as_ref() != Some(&fields) {
            let text = match &fields {
                Ok(fields) => format!("{{\"id\":{id},\"result\":{{{fields},\"epoch\":{epoch}}}}}"),
                Err(error) => refusal(id, error),
            };
            if seat.outbox.send(Outgoing::Watched(access_changes, text)).await.is_err() {
                return;
            }
            last = Some(fields);
        }
        tokio::time::sleep(rest).await;
        while seat.context.service.version() == version && started.elapsed() < MAX_REST {
            tokio::time::sleep(MIN_REST).await;
        }
    }
}

fn run(seat: &Seat, client: &mut Client, watched: &Watched) -> Result<(Epoch, String)> {
    let outcome = match &watched.operators {
        Some(name) => {
            let rows = Some(client.operators(&Path::parse(name)?)?);
            Outcome {
                rows,
                count: 0,
                epoch: client.epoch(),
                warnings: Vec::new(),
                read: Vec::new(),
            }
        }
        None => query(client, watched)?,
    };
    let rows = outcome.rows.as_ref().expect("only what has rows is watched");
    Ok((outcome.epoch, shown::fields(seat, &outcome, rows, MAX_ROWS)?))
}

fn query(client: &mut Client, watched: &Watched) -> Result<Outcome> {
    use Statement::{Describe, DescribeExtended, Explain, Query, ShowPartitions};
    match &client.parse(&watched.sql)?[..] {
        [only]
            if matches!(
                only.statement,
                Query(_) | Explain { .. } | Describe(_) | DescribeExtended(_) | ShowPartitions(_)
            ) =>
        {
            let values = parameters::values(client, only, &watched.parameters)?;
            client.run(only, &values, false)
        }
        _ => Err(Code::BadStatement.error("only a single query can be watched")),
    }
}
