//! What the command asks of its allocator and of the operating system.

/// The allocator would otherwise keep its free pages for some seconds, and they count as resident.
pub fn release_memory() {
    // SAFETY: it may be called on any thread at any time, and touches only free memory.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// Has the allocator return each page as soon as it is free, or wait as it does at the start.
pub fn set_frugal(is_frugal: bool) {
    /// The number of `mi_option_purge_delay`, for which the bindings have no name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    static USUAL_DELAY: std::sync::OnceLock<libc::c_long> = std::sync::OnceLock::new();
    // SAFETY: the option is one number, which the allocator reads afresh whenever it frees a page.
    unsafe {
        let usual = *USUAL_DELAY.get_or_init(|| libmimalloc_sys::mi_option_get(PURGE_DELAY));
        libmimalloc_sys::mi_option_set(PURGE_DELAY, if is_frugal { 0 } else { usual });
    }
}

/// Makes a write past `ulimit -f` an error, as on a full disk, and not the end of the process.
pub fn survive_file_limits() {
    // SAFETY: no handler is installed, so no code runs in a signal's context.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// With huge pages, each thread's first allocations take megabytes. So they are not used while
/// clients have so many threads that this would be a large part of the memory `limit`, or while
/// many of those threads may only be waiting for changes.
pub fn choose_page_size(client_threads: usize, subscribers: usize, limit: Option<u64>) {
    const THREAD_BYTES: u64 = 3 << 20;
    const MAX_PART: u64 = 16;
    const FEW_SUBSCRIBERS: usize = 16;
    let are_many = client_threads.min(subscribers) > FEW_SUBSCRIBERS
        || limit.is_some_and(|limit| client_threads as u64 * THREAD_BYTES > limit / MAX_PART);
    // SAFETY: it only sets a flag of the process, by which later pages are given out.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, libc::c_ulong::from(are_many), 0_u64, 0_u64, 0_u64);
    }
}
