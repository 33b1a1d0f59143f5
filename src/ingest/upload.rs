//! A file that is read while it is still being received.
//!
//! It goes to disk because a load may have to read it again. Readers follow the writer, and wait at
//! the end of what has come.

use std::fs::File;
use std::io::{self, Read};

use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::error::{Context, Error, ErrorKind, Result};

#[derive(Clone, Debug, Default)]
struct Received {
    bytes: u64,
    end: Option<Result<()>>,
}

/// The writing end. Dropping it before [`Self::finish`] fails the readers.
pub struct Upload {
    file: tokio::fs::File,
    received: watch::Sender<Received>,
}

impl Upload {
    pub(super) fn to(file: File) -> (Self, Arrival) {
        let (received, receiver) = watch::channel(Received::default());
        (Self { file: file.into(), received }, Arrival(receiver))
    }

    pub async fn push(&mut self, bytes: &[u8]) -> Result<()> {
        let write = async { self.file.write_all(bytes).await.and(self.file.flush().await) };
        write.await.context(|| "cannot copy the upload to a temporary file")?;
        self.received.send_modify(|received| received.bytes += bytes.len() as u64);
        Ok(())
    }

    pub fn finish(self, end: Result<()>) {
        self.received.send_modify(|received| received.end = Some(end));
    }
}

#[derive(Clone, Debug)]
pub(super) struct Arrival(watch::Receiver<Received>);

impl Arrival {
    /// How many bytes there are, once that is more than `read` or is all.
    async fn beyond(&mut self, read: u64) -> Result<u64> {
        let received = self.0.wait_for(|received| received.bytes > read || received.end.is_some()).await;
        let received = received.map_err(|_| Error::new(ErrorKind::Interrupted, "the upload was cut off"))?;
        received.end.clone().unwrap_or(Ok(())).map(|()| received.bytes)
    }

    pub async fn end(&mut self) -> Result<u64> {
        self.beyond(u64::MAX).await
    }

    /// A reader of `file`, which blocks.
    pub fn follow(self, file: File) -> impl Read + Send {
        Follower { arrival: self, file, read: 0 }
    }
}

struct Follower {
    arrival: Arrival,
    file: File,
    read: u64,
}

impl Read for Follower {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let there = futures::executor::block_on(self.arrival.beyond(self.read)).map_err(io::Error::other)?;
        (&self.file).take(there - self.read).read(buffer).inspect(|count| self.read += *count as u64)
    }
}
