//! The share of the machine that a statement may use.

use std::sync::Arc;

use crate::memory::Memory;

/// A thread holds a stripe of decoded rows, or a block of input, that no reservation counts.
const BYTES_PER_THREAD: usize = 128 << 20;

/// A larger buffer gives no larger segments.
const MAX_WRITE_BUFFER: usize = 640 << 20;

/// More than this at a time would be no faster.
const MAX_STRIPE_BYTES: usize = 256 << 20;

/// A thread may have a batch in each of several operators, so a batch is this much smaller than a stripe.
const BATCHES_PER_STRIPE: usize = 16;

#[derive(Clone, Debug)]
pub struct Budget {
    /// How many parts of its work may run at once.
    pub threads: usize,
    /// The most bytes of rows that a write holds before it spills them.
    pub write_buffer: usize,
    /// About the most bytes of rows that a thread decodes from a file at once.
    pub stripe_bytes: usize,
    /// About the most bytes of rows that one operator passes to the next at once.
    pub batch_bytes: usize,
    /// Shared by all the statements of a session, or of a server.
    pub memory: Arc<Memory>,
}

impl Budget {
    pub fn new(threads: usize, memory_limit: usize) -> Self {
        let threads = threads.min(memory_limit / BYTES_PER_THREAD).max(1);
        let stripe_bytes = (memory_limit / threads / 8).min(MAX_STRIPE_BYTES);
        Self {
            threads,
            write_buffer: (memory_limit / 6).min(MAX_WRITE_BUFFER),
            stripe_bytes,
            batch_bytes: stripe_bytes / BATCHES_PER_STRIPE,
            memory: Memory::new(memory_limit, threads),
        }
    }
}
