//! Keeps the allocator from holding memory that has been freed.
//!
//! mimalloc keeps freed pages for a second, and gives each thread huge pages of its own. That is
//! faster, but a busy server then holds several hundred megabytes more than it uses. Under a small
//! limit it must let go sooner. Under a large one it may wait longer, since a load would otherwise
//! spend a sixth of its time on getting its own pages back from the system.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set, mi_option_t};

/// From this limit up, there is room for that much.
const ROOMY_LIMIT: usize = 4 << 30;
const AMPLE_LIMIT: usize = 8 << 30;

/// `mi_option_purge_delay` in `mimalloc.h`, which the bindings leave out.
const PURGE_DELAY: mi_option_t = 15;

/// This affects the whole process, so it is for the command, not the library. Call it before any thread starts.
pub fn fit_allocator_to(memory_limit: usize) {
    let delay_millis: c_long = match memory_limit {
        ..ROOMY_LIMIT => 25,
        ROOMY_LIMIT..AMPLE_LIMIT => 1_000,
        _ => 10_000,
    };
    // SAFETY: it stores a number, and no other thread is reading the options yet.
    unsafe { mi_option_set(PURGE_DELAY, delay_millis) };
    if memory_limit >= ROOMY_LIMIT {
        return;
    }
    // SAFETY: this request takes no pointer. If it fails, huge pages stay on.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1 as c_long, 0 as c_long, 0 as c_long, 0 as c_long);
    }
}
