//! The functions that name and signal a server's sessions.

use arrow::array::ArrayRef;
use viewmill_change::Result;

use super::function::Kind::{Bool, Int4, Int8};
use super::{Arguments, Function};
use crate::running::{Signal, check_watch_now, with_backends};

pub(super) static SECTIONS: &[(&str, &[Function])] = &[("Sessions", FUNCTIONS)];

static FUNCTIONS: &[Function] = &[
    Function::new("pg_backend_pid", &[], Int4, own_pid)
        .stable()
        .never_fails()
        .of_session()
        .doc("This session's `pid` in `pg_stat_activity`. A view, a default or a policy cannot call it."),
    Function::new("pg_cancel_backend", &[Int8], Bool, |call| send(call, Signal::Cancel))
        .volatile()
        .of_session()
        .doc("Cancels the statement of the session with that `pid`, and is false if there is no such session. A view, a default or a policy cannot call it."),
    Function::new("pg_terminate_backend", &[Int8], Bool, |call| send(call, Signal::Terminate))
        .volatile()
        .of_session()
        .doc("As `pg_cancel_backend`, but it ends the session."),
    // `(table, column)`: the next number of a column that counts by itself.
    Function::new("__next_number", &[Int8, Int8], Int8, next_numbers).volatile().of_session(),
];

fn own_pid(call: &Arguments) -> Result<ArrayRef> {
    let pid = with_backends(|backends| Ok(backends.own_pid()))?;
    call.each(|_| Ok(Some(pid)))
}

fn next_numbers(call: &Arguments) -> Result<ArrayRef> {
    let [table, column] = [0, 1].map(|at| call.column::<i64>(at).get(0).unwrap_or_default());
    let numbers =
        with_backends(|backends| backends.next_numbers(table as u64, column as usize, call.rows))?;
    call.each(|row| Ok(Some(numbers[row])))
}

fn send(call: &Arguments, signal: Signal) -> Result<ArrayRef> {
    let were_found = call.map1(|pid: i64| match i32::try_from(pid) {
        Ok(pid) => with_backends(|backends| backends.signal(pid, signal)),
        Err(_) => Ok(false),
    })?;
    // The statement may have signalled its own session.
    check_watch_now()?;
    Ok(were_found)
}
