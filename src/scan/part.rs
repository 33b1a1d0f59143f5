//! The unit in which a scan's work is shared among cores.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::segment::SegmentScan;
use crate::error::Result;
use crate::table::Stripe;

/// A share of a segment's stripes, for one core to read.
#[derive(Clone, Debug)]
pub struct Part {
    pub segment: Arc<SegmentScan>,
    /// It is less than [`SegmentScan::part_count`].
    pub number: usize,
}

impl Part {
    /// Its share of `count` things.
    pub fn share_of(&self, count: usize) -> Range<usize> {
        let boundary = |number: usize| (count * number).div_ceil(self.segment.part_count());
        boundary(self.number)..boundary(self.number + 1)
    }

    /// About how many rows it has in the file.
    pub fn rows(&self) -> u64 {
        self.segment.segment.physical_rows().unwrap_or(0) / self.segment.part_count() as u64
    }

    pub fn count_as_done(&self) {
        self.segment.scan.job.progress.rows.advance(self.rows());
    }

    /// Its stripes. The file is not opened if no row of it can pass.
    pub async fn stripes(&self) -> Result<&[Stripe]> {
        if self.segment.is_ruled_out().await? {
            return Ok(&[]);
        }
        let stripes = self.segment.reader().await?.stripes();
        Ok(&stripes[self.share_of(stripes.len())])
    }

    /// Its matching rows. Most parts are read whole at once. Of one with wide rows, the later stripes
    /// are read as they are taken.
    pub async fn read(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let segment = self.segment.clone();
        if segment.scan.projection.is_empty()
            && let Some(count) = segment.known_count().await?
        {
            let rows = (self.number == 0 && count > 0).then(|| segment.batch(Vec::new(), count as usize));
            return Ok(stream::iter(rows).boxed());
        }
        let stripes = stream::iter(self.stripes().await?.to_vec());
        let max_bytes_ahead = segment.scan.job.budget.stripe_bytes / 2;
        let read = move |stripe: Stripe| {
            let segment = segment.clone();
            async move { segment.read_stripe(&stripe).await.transpose() }
        };

        let mut rest = stripes.filter_map(read).fuse().boxed();
        let mut ahead = Vec::new();
        let mut bytes_ahead = 0;
        while bytes_ahead < max_bytes_ahead
            && let Some(batch) = rest.try_next().await?
        {
            bytes_ahead += batch.get_array_memory_size();
            ahead.push(Ok(batch));
        }
        Ok(stream::iter(ahead).chain(rest).boxed())
    }
}
