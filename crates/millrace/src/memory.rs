//! Making the allocator the pool of batch buffers.
//!
//! Left to itself, glibc returns some batches to the kernel while the work goes on, which costs page faults, and keeps
//! the rest for ever once it has stopped. `docs/performance.md` gives the gain from turning that round.
#![allow(unsafe_code)]

pub fn keep_freed_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes plain integers and changes only the allocator's tuning. It runs before any other
    // thread starts.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        // Batches are made in one thread and freed in another, so arenas of their own would each keep a peak.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn release_freed_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes the allocator's own locks and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
