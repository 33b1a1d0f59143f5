//! Decodes columns of a stripe from the file, in the file's own types.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use futures::{FutureExt, TryStreamExt};
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use super::pages::PageSource;
use super::{SegmentReader, Stripe, picking, stripe};
use crate::error::{Error, Result, damaged};

/// Up to one row in this many, [`picking`] is quicker than the `parquet` crate.
const SPARSE: usize = 8;

impl SegmentReader {
    /// The columns at `roots`, which ascend: the rows at `offsets`, or else all of them.
    pub(super) async fn decode_roots(
        &self,
        stripe: &Stripe,
        roots: &[usize],
        offsets: Option<&UInt32Array>,
    ) -> Result<Vec<ArrayRef>> {
        let mut arrays = match offsets.filter(|offsets| offsets.len() * SPARSE <= stripe.rows.len()) {
            Some(offsets) if stripe.is_whole_group() => self.pick(stripe, roots, offsets.values()).await?,
            _ => Vec::new(),
        };
        let is_picked = |root: &usize| arrays.binary_search_by_key(root, |(root, _)| *root).is_ok();
        let others: Vec<usize> = roots.iter().copied().filter(|root| !is_picked(root)).collect();
        if !others.is_empty() {
            let decoded = self.decode_roots_as(self.footer.arrow.clone(), stripe, &others, offsets).await?;
            arrays.extend(others.into_iter().zip(decoded));
            arrays.sort_by_key(|(root, _)| *root);
        }
        Ok(arrays.into_iter().map(|(_, array)| array).collect())
    }

    /// Those of the columns at `roots` that [`picking`] can read, each with its root.
    async fn pick(
        &self,
        stripe: &Stripe,
        roots: &[usize],
        offsets: &[u32],
    ) -> Result<Vec<(usize, ArrayRef)>> {
        let group = self.footer.arrow.metadata().row_group(stripe.group);
        let fields = self.footer.arrow.schema().fields();
        let plain_roots: Vec<usize> =
            roots.iter().copied().filter(|root| !fields[*root].data_type().is_nested()).collect();
        let known: Vec<_> = (plain_roots.iter().zip(stripe::chunks_of(group, &plain_roots)))
            .filter(|(root, chunk)| picking::is_known(chunk, fields[**root].data_type()))
            .filter_map(|(root, chunk)| Some((*root, chunk, stripe::byte_range(chunk)?)))
            .collect();
        if known.is_empty() {
            return Ok(Vec::new());
        }
        let bytes =
            self.fetcher.fetch_cached(known.iter().map(|(.., range)| range.clone()).collect()).await?;
        let pick = |((root, chunk, _), bytes): ((usize, _, _), _)| {
            Some((root, picking::pick(chunk, bytes, fields[root].data_type(), offsets)?))
        };
        Ok(known.into_iter().zip(bytes).filter_map(pick).collect())
    }

    /// Decodes with the `parquet` crate. `footer` is the file's, with the types to decode its columns into.
    pub(super) async fn decode_roots_as(
        &self,
        footer: ArrowReaderMetadata,
        stripe: &Stripe,
        roots: &[usize],
        offsets: Option<&UInt32Array>,
    ) -> Result<Vec<ArrayRef>> {
        let group = self.footer.arrow.metadata().row_group(stripe.group);
        let count = offsets.map_or(stripe.rows.len(), UInt32Array::len);
        let has_page_index = footer.metadata().offset_index().is_some();
        let fetcher = self.fetcher.clone().keeping_bytes(!stripe.is_whole_group() && !has_page_index);
        let stored_bytes = stripe::chunks_of(group, roots).map(|chunk| chunk.compressed_size());
        let is_large = stored_bytes.fold(0, i64::saturating_add) > self.table.stripe_bytes as i64;
        let batches = if is_large && !has_page_index {
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(PageSource::new(fetcher), footer);
            let reader = stripe.select(builder, roots, offsets).build()?;
            let read = AssertUnwindSafe(|| reader.collect::<Result<Vec<_>, _>>());
            tokio::task::spawn_blocking(|| catch_unwind(read)).await?.map_err(broken_page)??
        } else {
            let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(fetcher, footer);
            let read = AssertUnwindSafe(stripe.select(builder, roots, offsets).build()?.try_collect());
            read.catch_unwind().await.map_err(broken_page)??
        };
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() != count {
            return Err(damaged!("a row group has fewer rows than its footer says"));
        }
        Ok(match batches.as_slice() {
            [] => Vec::new(),
            [batch] => batch.columns().to_vec(),
            [first, ..] => concat_batches(first.schema_ref(), &batches)?.columns().to_vec(),
        })
    }
}

/// The `parquet` crate panics on some damage, such as a page that it skips whose header is of the wrong kind.
fn broken_page(_panic: Box<dyn Any + Send>) -> Error {
    damaged!("one of its pages is damaged")
}
