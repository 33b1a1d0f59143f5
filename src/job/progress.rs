//! How far a statement has come, for whoever watches it.
//!
//! Each piece of work announces its size as it starts, so the total can grow.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub struct Meter {
    done: AtomicU64,
    total: AtomicU64,
}

impl Meter {
    pub fn expect(&self, amount: u64) {
        self.total.fetch_add(amount, Relaxed);
    }

    pub fn advance(&self, amount: u64) {
        self.done.fetch_add(amount, Relaxed);
    }

    /// What is done, and the total.
    pub fn read(&self) -> (u64, u64) {
        (self.done.load(Relaxed), self.total.load(Relaxed))
    }

    /// Forgets the work so far, which is about to be done again.
    pub fn reset(&self) {
        self.done.store(0, Relaxed);
        self.total.store(0, Relaxed);
    }
}

#[derive(Debug, Default)]
pub struct Progress {
    /// Of segments being scanned or copied, and of a topic's records.
    pub rows: Meter,
    /// Of text files being read.
    pub bytes: Meter,
    status: Mutex<Option<String>>,
}

impl Progress {
    /// Work that has no end says how it goes in words.
    pub fn set_status(&self, status: String) {
        *self.status.lock() = Some(status);
    }

    pub fn status(&self) -> Option<String> {
        self.status.lock().clone()
    }
}

/// Counts the bytes that are read through it.
pub struct Metered<R>(pub R, pub Arc<Progress>);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.bytes.advance(*count as u64))
    }
}
