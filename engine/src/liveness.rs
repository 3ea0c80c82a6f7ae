//! Whether a relation's rows are up to date, and if not, why and what mends that.

use std::collections::BTreeSet;
use std::fmt;

use viewmill_catalog::Entry;
use viewmill_catalog::access::UserId;
use viewmill_change::{Error, RelationId};
use viewmill_sql::Path;

use crate::condition::Condition;
use crate::snapshot::Snapshot;

/// The later of two is the worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    #[default]
    Live,
    /// A source has passed over records.
    Skipping,
    Building,
    /// A view has changes that wait for a refresh.
    Waiting,
    /// A source has records that are not in its table yet.
    Behind,
    /// A source, view or sink goes on only when it is told to.
    Stopped,
    Failing,
}

impl fmt::Display for Liveness {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Problem {
    /// Where it is, if the user may know.
    pub relation: Option<String>,
    pub state: Liveness,
    pub cause: String,
    pub remedy: Option<String>,
    /// A statement that mends it, and a query that tells more of it.
    pub statement: Option<String>,
    pub inspect: Option<String>,
    /// A row that some users are not shown may cause it.
    is_from_rows: bool,
    /// Its cause holds no value, and names no file or server.
    is_public: bool,
}

impl Problem {
    pub(crate) fn plain(state: Liveness, cause: impl Into<String>) -> Self {
        Self { state, cause: cause.into(), is_public: true, ..Self::default() }
    }

    fn of(state: Liveness, error: &Error) -> Self {
        let remedy = error.hint().map(String::from);
        Self { state, cause: error.message().into(), remedy, ..Self::default() }
    }

    fn mended_by(self, statement: String) -> Self {
        Self { statement: Some(statement), ..self }
    }

    fn or_remedy(self, remedy: &str) -> Self {
        Self { remedy: self.remedy.clone().or_else(|| Some(remedy.into())), ..self }
    }
}

/// The problems of some relations and of all that they read, as `user` may hear of them, the worst first.
pub(crate) fn problems(snapshot: &Snapshot, user: UserId, ids: &[RelationId]) -> Vec<Problem> {
    let catalog = &snapshot.catalog;
    let known = || ids.iter().copied().filter(|id| catalog.entries.contains_key(id));
    // Under a policy, a view that fails is computed afresh from the user's own rows.
    let is_screened = known().any(|id| !catalog.sees_whole(user, id) && !snapshot.is_held(id));
    let under = catalog.upstream(known());
    let readable = BTreeSet::from_iter(under.iter().filter(|id| catalog.sees_whole(user, **id)));
    let mut all = Vec::new();
    for &id in &under {
        for mut problem in own_problems(snapshot, id) {
            if problem.is_from_rows && is_screened {
                continue;
            }
            let may_quote_rows = problem.is_from_rows
                && catalog.upstream([id]).iter().all(|id| readable.contains(id));
            if !user.is_admin() && !problem.is_public && !may_quote_rows {
                problem = Problem::plain(problem.state, "admin is shown the cause");
            }
            if !catalog.owns(user, id) {
                problem.statement = None;
            }
            if catalog.knows(user, id) {
                problem.relation = Some(catalog.entries[&id].name.to_string());
            }
            if !all.contains(&problem) {
                all.push(problem);
            }
        }
    }
    all.sort_by_key(|problem| std::cmp::Reverse(problem.state));
    all
}

fn own_problems(snapshot: &Snapshot, id: RelationId) -> Vec<Problem> {
    let entry = &snapshot.catalog.entries[&id];
    if let Err(error) = entry.check_definition() {
        return vec![Problem::of(Liveness::Failing, &error).or_remedy("replace it, or drop it")];
    } else if entry.sink().is_some() {
        return sink_problem(snapshot, id, entry).into_iter().collect();
    } else if entry.materialized().is_some() {
        return view_problems(snapshot, id, entry);
    }
    table_problems(snapshot, id, entry)
}

/// The entry's name as a statement has it.
fn written(entry: &Entry) -> String {
    let name = &entry.name;
    Path(vec![name.catalog.clone(), name.schema.clone(), name.name.clone()]).quoted()
}

/// A source that keeps no rows is not followed until something reads it, and so lacks nothing.
fn backlog(snapshot: &Snapshot, id: RelationId) -> Option<Error> {
    let feed = snapshot.feed(id)?;
    let is_wanted = feed.follower.get().is_some() || snapshot.tables[&id].rows.retains();
    feed.tally.backlog().filter(|_| is_wanted)
}

fn table_problems(snapshot: &Snapshot, id: RelationId, entry: &Entry) -> Vec<Problem> {
    let mut problems = Vec::new();
    problems.extend(match snapshot.trouble(id) {
        Some((Condition::Stopped, cause)) => Some(
            Problem::of(Liveness::Stopped, &cause)
                .or_remedy(&format!(
                    "mend the cause and resume, or pass over a bad record with ALTER TABLE {} RESUME SKIP",
                    entry.name
                ))
                .mended_by(format!("ALTER TABLE {} RESUME", written(entry))),
        ),
        Some((Condition::Building, cause)) => Some(Problem::of(Liveness::Building, &cause)),
        Some((_, cause)) => Some(
            Problem::of(Liveness::Behind, &cause).or_remedy("it goes on once the cause is gone"),
        ),
        None => backlog(snapshot, id).map(|backlog| {
            Problem::of(Liveness::Behind, &backlog).or_remedy("it is catching up by itself")
        }),
    });
    let Some(table) = snapshot.tables.get(&id) else { return problems };
    if let Some(fault) = &table.fault {
        let problem = Problem::of(Liveness::Failing, fault).or_remedy("mend the table's records");
        problems.push(problem);
    }
    if table.skipped_records + table.late_records > 0 {
        let cause = match (table.skipped_records, table.late_records) {
            (bad, 0) => format!("bad records that its source has skipped: {bad}"),
            (0, late) => format!("records that came too late for its watermark: {late}"),
            (bad, late) => format!("records that its source has skipped: {bad} bad, {late} late"),
        };
        let name = entry.name.to_string().replace('\'', "''");
        problems.push(Problem {
            state: Liveness::Skipping,
            cause,
            remedy: Some("look at them, load those that matter again, and then clear them".into()),
            statement: Some(format!("ALTER TABLE {} CLEAR REJECTED", written(entry))),
            inspect: Some(format!(
                "SELECT error, text FROM information_schema.rejected_records WHERE name = '{name}'"
            )),
            ..Problem::default()
        });
    }
    problems
}

fn view_problems(snapshot: &Snapshot, id: RelationId, entry: &Entry) -> Vec<Problem> {
    let mut problems = Vec::new();
    let alter = |action: &str| format!("ALTER MATERIALIZED VIEW {} {action}", written(entry));
    let refresh = || format!("REFRESH MATERIALIZED VIEW {}", written(entry));
    if snapshot.build(id).is_some() {
        let cause = "it is being built again, and shows its old rows until then";
        problems.push(Problem::plain(Liveness::Building, cause));
    }
    match snapshot.check_view(id) {
        Err(error) if snapshot.is_suspended(id) => {
            problems.push(Problem::of(Liveness::Stopped, &error).mended_by(alter("REBUILD")));
        }
        Err(error) => {
            let problem = Problem::of(Liveness::Failing, &error)
                .or_remedy("change or delete that row, or replace the view");
            problems.push(Problem { is_from_rows: snapshot.fault(id).is_none(), ..problem });
        }
        Ok(()) => {}
    }
    let last_run = snapshot.views.get(&id).and_then(|view| view.last_run.as_ref());
    if snapshot.policy(id).is_some_and(|policy| policy.is_inactive) {
        problems
            .push(Problem::plain(Liveness::Stopped, "it is inactive").mended_by(alter("ACTIVE")));
    } else if snapshot.gate(id).is_some_and(|gate| !gate.is_level()) {
        let problem = match last_run.and_then(|run| run.error.clone()) {
            Some(error) => Problem::of(Liveness::Waiting, &error.at("its last refresh failed")),
            None => Problem::plain(Liveness::Waiting, "it has changes that wait for a refresh"),
        };
        problems.push(problem.mended_by(refresh()));
    }
    problems
}

fn sink_problem(snapshot: &Snapshot, id: RelationId, entry: &Entry) -> Option<Problem> {
    let Some(sink) = snapshot.sinks.get(&id) else {
        return Some(Problem::plain(Liveness::Stopped, "no sink runs in safe mode"));
    };
    if let Err(error) = sink.watch.check() {
        let problem = Problem::of(Liveness::Stopped, &snapshot.naming(id, error));
        return Some(problem.mended_by(format!("ALTER SINK {} RESUME", written(entry))));
    }
    let problem = Problem::of(Liveness::Failing, sink.fault.as_ref()?);
    Some(problem.or_remedy("leave one row for each key"))
}
