//! Settings of the allocators, which are for the whole process and so are made first.

/// musl's own gives each large block back at once, and the page faults slow a load by up to two fifths.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// SQLite counts its memory under one lock for each allocation, and nothing here reads the count.
#[expect(unsafe_code, reason = "rusqlite does not wrap this setting")]
pub fn stop_sqlite_statistics() {
    // SAFETY: the setting takes one int, and no other thread is running yet.
    unsafe { rusqlite::ffi::sqlite3_config(rusqlite::ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}

/// Has glibc keep the buffers of one chunk for the next, unless address space is limited, as by `ulimit -v`.
///
/// By itself it gives many back, and their page faults take a tenth of a load's time. Under a limit, the
/// 64 MiB that it sets aside for each thread would leave a service none, and large blocks must go back at once.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "no crate wraps mallopt")]
pub fn tune_heap() {
    use rustix::process::{Resource, getrlimit};

    let settings = match getrlimit(Resource::As).current {
        Some(_) => [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 2 << 20)],
        None => [(libc::M_TRIM_THRESHOLD, 8 << 20), (libc::M_MMAP_THRESHOLD, 5 << 20)],
    };
    for (name, value) in settings {
        // SAFETY: it takes plain numbers, and no other thread is running yet.
        unsafe { libc::mallopt(name, value) };
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn tune_heap() {}
