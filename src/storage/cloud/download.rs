//! Downloads that outlast broken connections and the timeout of a request.
//!
//! The timeout covers a request's whole body, and object_store resumes a body only in its first seconds.
//! Here the rest is asked for again for as long as bytes keep coming, and only of the same version.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::{
    Error as StoreError, GetOptions, GetResult, GetResultPayload, ObjectMeta, ObjectStore, Result,
};

use super::client::back_off;
use super::wording::Wording;
use crate::error::{Error, damaged};
use crate::storage::guarded::Guard;

/// A download fails when this many requests in a row have brought nothing. The client retries each itself.
const MAX_IDLE_REQUESTS: usize = 3;

struct Download {
    store: Arc<dyn ObjectStore>,
    wording: Wording,
    /// The version that the first answer was of.
    object: ObjectMeta,
    remaining: Range<u64>,
    body: BoxStream<'static, Result<Bytes>>,
}

/// `first`, with a body that goes on where it breaks.
pub fn resumable(first: GetResult, store: Arc<dyn ObjectStore>, wording: Wording) -> GetResult {
    let meta = first.meta.clone();
    let range = first.range.clone();
    let attributes = first.attributes.clone();
    let download = Download {
        store,
        wording,
        object: meta.clone(),
        remaining: range.clone(),
        body: first.into_stream(),
    };
    let pieces = futures::stream::try_unfold(download, |mut download| async move {
        Ok(download.next_piece().await?.map(|piece| (piece, download)))
    });
    GetResult { payload: GetResultPayload::Stream(pieces.boxed()), meta, range, attributes }
}

impl Download {
    async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        let mut idle_requests = 0;
        loop {
            let cause = match self.body.try_next().await {
                Ok(Some(piece)) if piece.is_empty() => continue,
                Ok(Some(piece)) => {
                    self.remaining.start += piece.len() as u64;
                    return Ok(Some(piece));
                }
                _ if self.remaining.is_empty() => return Ok(None),
                Ok(None) => damaged!("the answer ended early"),
                Err(error) => Error::from(error),
            };
            // Without an ETag, the rest could be that of another version.
            if idle_requests == MAX_IDLE_REQUESTS || self.object.e_tag.is_none() {
                return Err(
                    damaged!("the download broke off ({cause}); check the network, and try again").into()
                );
            }
            back_off(idle_requests).await;
            idle_requests += 1;
            self.body = self.request_rest().await?;
        }
    }

    async fn request_rest(&mut self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let ObjectMeta { location, e_tag, version, .. } = &self.object;
        let range = Some(self.remaining.clone().into());
        let options = GetOptions { range, if_match: e_tag.clone(), ..GetOptions::default() };
        match self.store.get_opts(location, options).await {
            Ok(rest) if rest.meta.e_tag == *e_tag && rest.meta.version == *version => Ok(rest.into_stream()),
            Ok(_) | Err(StoreError::Precondition { .. }) => {
                Err(damaged!("it was replaced while it was being read; try again").into())
            }
            Err(error) => Err(self.wording.explain(error)),
        }
    }
}
