//! Shares a large write's work among threads, as all other writes wait for it.

use std::sync::LazyLock;

use viewmill_change::BATCH_ROWS;

/// A thread is worth starting for this many rows.
const MIN_THREAD_ROWS: usize = BATCH_ROWS / 4;

/// How many threads pay for work on so many `rows`.
pub(crate) fn for_rows(rows: usize) -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    (rows / MIN_THREAD_ROWS).clamp(1, *CORES)
}

/// Does `own` on this thread, and meanwhile each of `others` on another.
pub(crate) fn beside<A, B: Send>(
    own: impl FnOnce() -> A,
    others: impl IntoIterator<Item = impl FnOnce() -> B + Send>,
) -> (A, Vec<B>) {
    std::thread::scope(|scope| {
        let others = Vec::from_iter(others.into_iter().map(|other| scope.spawn(other)));
        let own = own();
        let others = others.into_iter().map(|other| other.join());
        (own, others.map(|it| it.unwrap_or_else(|it| std::panic::resume_unwind(it))).collect())
    })
}
