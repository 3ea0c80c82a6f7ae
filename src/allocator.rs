//! The command's allocator: mimalloc, except that on Linux a large block is a mapping of its own.
//!
//! State is kept in vectors that double. mimalloc would copy each to new pages, and the system's
//! supply of those costs more than the work on the rows. A mapping grows with no copy, and its pages
//! go back as soon as it is freed.

#[cfg(not(target_os = "linux"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[cfg(target_os = "linux")]
mod mapping {
    use std::alloc::{GlobalAlloc, Layout};
    use std::ptr::{copy_nonoverlapping, null_mut};

    use mimalloc::MiMalloc;

    /// An epoch's buffers are smaller than this, so they keep reusing the same pages.
    const LARGE_BYTES: usize = 16 << 20;
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    /// Every mapping is aligned to at least this.
    const PAGE_BYTES: usize = 4 << 10;

    struct Allocator;

    #[global_allocator]
    static ALLOCATOR: Allocator = Allocator;

    /// The length of a block's own mapping, if it has one.
    #[inline]
    fn mapped_length(layout: Layout) -> Option<usize> {
        (layout.size() >= LARGE_BYTES && layout.align() <= PAGE_BYTES)
            .then(|| layout.size().next_multiple_of(HUGE_PAGE_BYTES))
    }

    /// New pages of zeros, or null if there are none.
    fn map(length: usize) -> *mut u8 {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the system chooses a place that nothing else has, and the advice changes no byte.
        unsafe {
            let start = libc::mmap(null_mut(), length, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return null_mut();
            }
            libc::madvise(start, length, libc::MADV_HUGEPAGE);
            start.cast()
        }
    }

    // SAFETY: a block's layout alone says whose it is, so each goes back to where it came from.
    unsafe impl GlobalAlloc for Allocator {
        #[inline]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            mapped_length(layout).map_or_else(|| unsafe { MiMalloc.alloc(layout) }, map)
        }

        #[inline]
        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            mapped_length(layout).map_or_else(|| unsafe { MiMalloc.alloc_zeroed(layout) }, map)
        }

        #[inline]
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            match mapped_length(layout) {
                Some(length) => _ = unsafe { libc::munmap(block.cast(), length) },
                None => unsafe { MiMalloc.dealloc(block, layout) },
            }
        }

        #[inline]
        unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
            let new = unsafe { Layout::from_size_align_unchecked(size, old.align()) };
            match (mapped_length(old), mapped_length(new)) {
                (None, None) => unsafe { MiMalloc.realloc(block, old, size) },
                (Some(before), Some(after)) => unsafe {
                    let moved = libc::mremap(block.cast(), before, after, libc::MREMAP_MAYMOVE);
                    if moved == libc::MAP_FAILED { null_mut() } else { moved.cast() }
                },
                _ => unsafe {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        copy_nonoverlapping(block, moved, old.size().min(size));
                        self.dealloc(block, old);
                    }
                    moved
                },
            }
        }
    }
}
