//! What the command asks of its allocator and of the operating system.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The allocator would otherwise keep its free pages for some seconds, and they count as resident.
pub fn release_memory() {
    // SAFETY: it may be called on any thread at any time, and touches only free memory.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// Makes a write past `ulimit -f` an error, as on a full disk, and not the end of the process.
pub fn survive_file_limits() {
    // SAFETY: no handler is installed, so no code runs in a signal's context.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}
