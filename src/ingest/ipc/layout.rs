//! Walks the messages of an Arrow IPC file without decoding their rows.
//!
//! Arrow's readers allocate whatever a length in the file asks for, so a damaged one could end the process.
//! Every length is checked here first. The walk also counts the rows, and finds where each stream starts.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};

use arrow::ipc::{root_as_footer, root_as_message};

use crate::error::{Error, Result, bail, invalid};

/// Starts and ends the file form.
const MAGIC: &[u8] = b"ARROW1";

/// Starts each message, except in files from before Arrow 0.15.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// Whether these first bytes of a file are Arrow's. No text starts with them.
pub fn has_signature(start: &[u8]) -> bool {
    start.starts_with(&CONTINUATION) || start.starts_with(b"ARROW1\0\0")
}

#[derive(Debug, Default)]
pub struct Layout {
    /// Where each stream starts. The file form has none.
    pub streams: Vec<u64>,
    /// Whether the last stream lacks its end marker, which is optional.
    pub is_unterminated: bool,
    pub rows: usize,
    /// The size of the rows once they are decompressed.
    pub bytes: usize,
}

struct Walker {
    file: BufReader<File>,
    size: u64,
    max_batch_bytes: u64,
    layout: Layout,
}

pub fn malformed() -> Error {
    invalid!("it is cut short or damaged, or is not an Arrow IPC file")
}

impl Layout {
    /// A batch is held whole, so one of more than `max_batch_bytes` is refused.
    pub fn of(file: File, max_batch_bytes: usize) -> Result<Self> {
        let size = file.metadata()?.len();
        if size == 0 {
            bail!("it is empty, so it has no columns");
        }
        let mut walker = Walker {
            file: BufReader::new(file),
            size,
            max_batch_bytes: max_batch_bytes as u64,
            layout: Self::default(),
        };
        match walker.read(0, MAGIC.len() as u64)?.as_slice() {
            MAGIC => walker.file_form()?,
            [b'F', b'E', b'A', b'1', ..] => {
                bail!("it is Feather version 1; save it as version 2, which is Arrow IPC")
            }
            _ => walker.stream_form()?,
        }
        Ok(walker.layout)
    }
}

impl Walker {
    /// The end of the `length` bytes at `start`, which must be within the file.
    fn end_of(&self, start: u64, length: u64) -> Result<u64> {
        start.checked_add(length).filter(|end| *end <= self.size).ok_or_else(malformed)
    }

    fn read(&mut self, start: u64, length: u64) -> Result<Vec<u8>> {
        self.end_of(start, length)?;
        let mut bytes = vec![0; length as usize];
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self, start: u64) -> Result<[u8; N]> {
        self.read(start, N as u64)?.try_into().map_err(|_| malformed())
    }

    /// The file form ends with a footer that lists its messages, the footer's length, and the magic.
    fn file_form(&mut self) -> Result<()> {
        let footer_end = self.size.checked_sub(4 + MAGIC.len() as u64).ok_or_else(malformed)?;
        if self.read(footer_end + 4, MAGIC.len() as u64)? != MAGIC {
            return Err(malformed());
        }
        let length = u64::from(u32::from_le_bytes(self.array(footer_end)?));
        let footer = self.read(footer_end.checked_sub(length).ok_or_else(malformed)?, length)?;
        let footer = root_as_footer(&footer).map_err(|_| malformed())?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let start = unsigned(block.offset())?;
            let body = self.end_of(start, unsigned(block.metaDataLength().into())?)?;
            if self.message(start)? != Some(self.end_of(body, unsigned(block.bodyLength())?)?) {
                return Err(malformed());
            }
        }
        Ok(())
    }

    /// Streams may follow each other, as when a script prints several results.
    fn stream_form(&mut self) -> Result<()> {
        let mut at = 0;
        while at < self.size {
            if !self.layout.is_unterminated {
                self.layout.streams.push(at);
            }
            let end = self.message(at)?;
            self.layout.is_unterminated = end.is_some();
            at = end.map_or_else(|| self.prefix(at).map(|(after, _)| after), Ok)?;
        }
        Ok(())
    }

    /// Where the metadata of the message at `start` is, and its length.
    fn prefix(&mut self, start: u64) -> Result<(u64, u64)> {
        let at = if self.array(start)? == CONTINUATION { start + 4 } else { start };
        Ok((at + 4, u32::from_le_bytes(self.array(at)?).into()))
    }

    /// Checks the message at `start`, and returns its end. `None` is the marker that ends a stream.
    fn message(&mut self, start: u64) -> Result<Option<u64>> {
        let (at, length) = self.prefix(start)?;
        if length == 0 {
            return Ok(None);
        }
        let metadata = self.read(at, length)?;
        let message = root_as_message(&metadata).map_err(|_| malformed())?;
        let body = at + length;
        let mut bytes = unsigned(message.bodyLength())?;
        let end = self.end_of(body, bytes)?;

        let rows = message.header_as_record_batch();
        let batch = rows.or_else(|| message.header_as_dictionary_batch()?.data());
        let compressed = batch.filter(|batch| batch.compression().is_some());
        for buffer in compressed.and_then(|batch| batch.buffers()).into_iter().flatten() {
            if buffer.length() > 0 {
                // A compressed buffer starts with its true length, or with -1 if it was left as it is.
                let start = self.end_of(body, unsigned(buffer.offset())?)?;
                bytes = bytes.saturating_add(i64::from_le_bytes(self.array(start)?).max(0) as u64);
            }
        }
        let row_count = unsigned(rows.map_or(0, |batch| batch.length()))?;
        if bytes.max(row_count) > self.max_batch_bytes {
            bail!(
                "it has a batch of more than {} MB, which is half the memory limit; raise --memory-limit, or write the file in smaller batches",
                self.max_batch_bytes >> 20
            );
        }
        self.layout.rows += row_count as usize;
        self.layout.bytes += bytes as usize;
        Ok(Some(end))
    }
}

fn unsigned(number: i64) -> Result<u64> {
    number.try_into().map_err(|_| malformed())
}
