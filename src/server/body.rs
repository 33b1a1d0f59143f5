//! Bodies in both directions, each with a limit on its size or on how long the other side may stall.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::http::StatusCode;
use futures::{Stream, StreamExt};
use indicatif::HumanBytes;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Refusal, Work};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::ingest::Upload;

/// Of a request that is JSON. It leaves room for the longest statement and its escapes.
pub const MAX_JSON_BYTES: usize = 64 << 20;
/// How long a client may take to send a JSON body, or to take the next piece of an answer.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn too_large_a_load(limit: usize) -> Error {
    invalid!("{}; send it in parts, or raise --max-body", too_large(limit))
}

fn too_large(limit: usize) -> String {
    format!("the body is larger than the limit of {}", HumanBytes(limit as u64))
}

pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    let (mut pieces, mut bytes) = (body.into_data_stream(), Vec::new());
    read_until(&mut pieces, &mut bytes, None).await?;
    parse(&bytes)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(bytes)
        .map_err(|cause| invalid!("the body is not the JSON that this route takes: {cause}").into())
}

/// Reads to the end of the body, or of the piece that holds `stop`.
pub async fn read_until(
    pieces: &mut BodyDataStream,
    bytes: &mut Vec<u8>,
    stop: Option<u8>,
) -> Result<(), Refusal> {
    let read = async {
        while let Some(piece) = pieces.next().await.transpose().map_err(cut_off)? {
            if bytes.len() + piece.len() > MAX_JSON_BYTES {
                return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, too_large(MAX_JSON_BYTES)));
            }
            bytes.extend(&piece);
            if stop.is_some_and(|stop| piece.contains(&stop)) {
                break;
            }
        }
        Ok(())
    };
    timeout(PATIENCE, read).await.unwrap_or_else(|_| {
        Err(Refusal(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive".into()))
    })
}

fn cut_off(_: axum::Error) -> Error {
    Error::new(ErrorKind::Interrupted, "the upload was cut off")
}

/// Passes a body to a load, and tells it how that ended.
pub async fn receive(
    pieces: &mut (impl Stream<Item = Result<Bytes, axum::Error>> + Unpin),
    mut upload: Upload,
    limit: usize,
) {
    let mut size = 0;
    let copy = async {
        // Each write costs a trip to another thread, so it takes all that has come.
        let mut runs = pieces.ready_chunks(16);
        while let Some(run) = runs.next().await {
            let bytes = run.into_iter().collect::<Result<Vec<_>, _>>().map_err(cut_off)?.concat();
            size += bytes.len();
            if size > limit {
                return Err(too_large_a_load(limit));
            }
            upload.push(&bytes).await?;
        }
        Ok(())
    };
    let end = copy.await;
    upload.finish(end);
}

/// Many clients read no answer until they have sent everything. This takes what one still sends, for a while.
pub async fn discard(pieces: &mut BodyDataStream, longest: Duration) {
    let drain = async { while let Ok(Some(Ok(_))) = timeout(Duration::from_secs(2), pieces.next()).await {} };
    timeout(longest, drain).await.ok();
}

/// As [`discard`], before a refusal.
pub async fn discard_start(body: Body) {
    discard(&mut body.into_data_stream(), Duration::from_secs(3)).await;
}

/// The sending end of an answer, for a blocking thread.
pub struct Outlet(mpsc::Sender<Vec<u8>>, tokio::runtime::Handle);

impl Outlet {
    pub fn new() -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (sender, receiver) = mpsc::channel(4);
        (Self(sender, tokio::runtime::Handle::current()), receiver)
    }

    /// Gives up if the client has gone or stalls, or if `is_interrupted`.
    pub fn send(&self, bytes: Vec<u8>, is_interrupted: impl Fn() -> bool) -> Result<()> {
        const STEP: Duration = Duration::from_millis(100);
        for _ in 0..PATIENCE.as_millis() / STEP.as_millis() {
            match self.1.block_on(async { timeout(STEP, self.0.reserve()).await }) {
                Ok(Ok(room)) => {
                    room.send(bytes);
                    return Ok(());
                }
                Err(_) if !is_interrupted() => {}
                _ => break,
            }
        }
        Err(Error::new(ErrorKind::Interrupted, "the client stopped reading"))
    }

    /// For what may be lost.
    pub fn offer(&self, bytes: Vec<u8>) {
        self.0.try_send(bytes).ok();
    }
}

/// A body of what `work` sends. If the work fails, the connection breaks, so that no part passes for the whole.
pub fn streamed(first: Vec<u8>, rest: mpsc::Receiver<Vec<u8>>, work: Work<()>) -> Body {
    let rest =
        futures::stream::try_unfold((rest, work), async |(mut rest, mut work)| match rest.recv().await {
            Some(bytes) => Ok(Some((bytes, (rest, work)))),
            None => work.finish().await.map(|()| None),
        });
    Body::from_stream(futures::stream::iter([Ok(first)]).chain(rest))
}
