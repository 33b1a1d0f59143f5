//! Reads a large row group a page at a time, where the file has no index of its pages.
//!
//! Without that index, Parquet's async reader fetches whole columns of the row group, which may be gigabytes.
//! Its blocking reader goes from one page's header to the next, and fetches only the pages that it needs.

use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::errors::Result;
use parquet::file::reader::{ChunkReader, Length};
use tokio::runtime::Handle;

use super::fetch::Fetcher;

/// Most headers fit in one read of this size.
const HEADER_BYTES: u64 = 1024;

/// A file for the blocking reader, which must run on a thread that may block.
#[derive(Clone)]
pub struct PageSource {
    fetcher: Fetcher,
    runtime: Handle,
}

impl PageSource {
    pub fn new(fetcher: Fetcher) -> Self {
        Self { fetcher, runtime: Handle::current() }
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        let parts = self.runtime.block_on(self.fetcher.fetch_cached(vec![range]));
        Ok(parts.map_err(io::Error::other)?.remove(0))
    }
}

impl Length for PageSource {
    fn len(&self) -> u64 {
        self.fetcher.size
    }
}

impl ChunkReader for PageSource {
    type T = HeaderReader;

    fn get_read(&self, start: u64) -> Result<HeaderReader> {
        Ok(HeaderReader { source: self.clone(), unread: Bytes::new(), next: start })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.fetch(start..start.saturating_add(length as u64))?)
    }
}

/// Reads on from a page's start, since the length of its header is not known.
pub struct HeaderReader {
    source: PageSource,
    unread: Bytes,
    /// The position in the file after `unread`.
    next: u64,
}

impl Read for HeaderReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let size = self.source.len();
        if self.unread.is_empty() && self.next < size {
            let range = self.next..size.min(self.next + HEADER_BYTES);
            self.next = range.end;
            self.unread = self.source.fetch(range)?;
        }
        (&mut self.unread).reader().read(out)
    }
}
