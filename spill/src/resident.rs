//! What the system says of this process's memory.

use sysinfo::System;

/// Most of what the machine or the container has.
pub fn usual_memory_limit() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (bytes > 0).then_some(bytes / 10 * 9)
}

/// The resident bytes that no file stands behind, and that the system therefore cannot take back.
#[cfg(target_os = "linux")]
pub(crate) fn anonymous_bytes() -> u64 {
    let text = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = Vec::from_iter(text.split(' ').take(3).filter_map(|it| it.parse::<u64>().ok()));
    match pages[..] {
        [_, resident, of_files] => resident.saturating_sub(of_files) * page_bytes() as u64,
        _ => 0,
    }
}

/// Other systems only tell all that is resident.
#[cfg(not(target_os = "linux"))]
pub(crate) fn anonymous_bytes() -> u64 {
    let mut system = System::new();
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes(sysinfo::ProcessesToUpdate::Some(&[own]), false);
    system.process(own).map_or(0, sysinfo::Process::memory)
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: it only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
