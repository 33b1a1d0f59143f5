//! Gets a Parquet file's footer and bytes from storage, through the cache.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataBuilder, ParquetMetaDataReader,
};

use super::Stripe;
use crate::error::{Result, damaged};
use crate::storage::{Cache, CacheKey, Folder};
use crate::table::{Segment, Table};

/// The first read takes this much of the file's end, which holds most footers.
const FOOTER_GUESS: usize = 64 * 1024;

#[derive(Debug)]
pub struct Footer {
    pub arrow: ArrowReaderMetadata,
    pub stripes: Vec<Stripe>,
}

impl Footer {
    pub fn rows(&self) -> u32 {
        self.stripes.last().map_or(0, |stripe| stripe.rows.end)
    }
}

#[derive(Clone, Debug)]
pub struct Fetcher {
    folder: Arc<Folder>,
    path: Arc<str>,
    pub size: u64,
    cache: Cache,
    cache_name: Arc<str>,
    keeps_bytes: bool,
    stripe_bytes: usize,
}

impl Fetcher {
    pub fn new(table: &Table, segment: &Segment) -> Self {
        Self {
            folder: Arc::new(table.folder.clone()),
            path: segment.path().into(),
            size: segment.size(),
            cache: table.cache.clone(),
            cache_name: table.cache_name(segment),
            keeps_bytes: false,
            stripe_bytes: table.stripe_bytes,
        }
    }

    /// Caches the bytes too, for stripes that cannot find their pages without reading those of the others.
    pub fn keeping_bytes(self, keeps_bytes: bool) -> Self {
        Self { keeps_bytes, ..self }
    }

    pub fn key(&self, kind: &'static str, part: (u64, u64)) -> CacheKey {
        CacheKey { file: self.cache_name.clone(), kind, part }
    }

    pub async fn footer(&self) -> Result<Arc<Footer>> {
        let load = async {
            let metadata = with_true_row_count(self.clone().get_metadata(None).await?)?;
            let stripes = Stripe::all_of(&metadata, self.stripe_bytes)?;
            let bytes = metadata.memory_size() * 2 + size_of_val(stripes.as_slice());
            let options = || ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let plain = ArrowReaderMetadata::try_new(metadata.clone(), options())?;
            let mut leaves = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
            let fields: Vec<Field> =
                plain.schema().fields().iter().map(|field| preferred(field, true, &mut leaves)).collect();
            let schema = Arc::new(Schema::new(fields));
            let arrow = ArrowReaderMetadata::try_new(metadata, options().with_schema(schema))?;
            Ok((Footer { arrow, stripes }, bytes))
        };
        self.cache.get_or_load(self.key("footer", (0, 0)), load).await
    }

    async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = self.folder.get_ranges(&self.path, ranges).await?;
        if parts.iter().zip(ranges).any(|(part, range)| (part.len() as u64) < range.end - range.start) {
            return Err(damaged!("it is cut short, and should have {} bytes", self.size));
        }
        Ok(parts)
    }

    pub async fn fetch_cached(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if !self.keeps_bytes {
            return self.fetch(&ranges).await;
        }
        let mut parts = Vec::new();
        for range in ranges {
            let key = self.key("bytes", (range.start, range.end));
            let load = async {
                Ok((
                    self.fetch(std::slice::from_ref(&range)).await?.remove(0),
                    (range.end - range.start) as usize,
                ))
            };
            parts.push(Bytes::clone(&*self.cache.get_or_load(key, load).await?));
        }
        Ok(parts)
    }
}

/// Replaces a footer's total of rows with the sum over its row groups. Some writers get the total
/// wrong, and the decoder sizes its batches by it: with 0 it would read nothing.
fn with_true_row_count(metadata: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    let mut rows = 0i64;
    for group in metadata.row_groups() {
        // A column that is not in a list has one value, or NULL, for each row.
        let mut flat = group.columns().iter().filter(|chunk| chunk.column_descr().max_rep_level() == 0);
        if let Some(chunk) = flat.find(|chunk| chunk.num_values() > group.num_rows()) {
            return Err(damaged!(
                "its footer gives a row group {} rows, but {} values of the column {}",
                group.num_rows(),
                chunk.num_values(),
                chunk.column_path().string()
            ));
        }
        rows = rows.saturating_add(group.num_rows());
    }
    let file = metadata.file_metadata();
    if file.num_rows() == rows {
        return Ok(metadata);
    }
    let corrected = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let builder = ParquetMetaDataBuilder::new(corrected)
        .set_row_groups(metadata.row_groups().to_vec())
        .set_offset_index(metadata.offset_index().cloned());
    Ok(Arc::new(builder.build()))
}

/// The type to decode a field into: views for a column of strings, and microseconds for Spark's
/// `INT96` times, which can lie outside the range of nanoseconds.
fn preferred(field: &Field, is_column: bool, leaves: &mut impl Iterator<Item = PhysicalType>) -> Field {
    let mut inner = |field: &FieldRef| Arc::new(preferred(field, false, leaves));
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Map(entries, sorted) => DataType::Map(inner(entries), *sorted),
        leaf => match (leaves.next(), leaf) {
            (Some(PhysicalType::INT96), _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (_, DataType::Utf8) if is_column => DataType::Utf8View,
            _ => leaf.clone(),
        },
    };
    field.clone().with_data_type(data_type)
}

impl AsyncFileReader for Fetcher {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.get_byte_ranges(vec![range]).map(|parts| Ok(parts?.remove(0))).boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        self.fetch_cached(ranges)
            .map(|parts| parts.map_err(|error| ParquetError::External(error.into())))
            .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        let reader = ParquetMetaDataReader::new()
            .with_offset_index_policy(PageIndexPolicy::Optional)
            .with_prefetch_hint(Some(FOOTER_GUESS));
        let size = self.size;
        reader.load_and_finish(self, size).map(|metadata| metadata.map(Arc::new)).boxed()
    }
}
