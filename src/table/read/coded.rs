//! Reads a text column as Parquet mostly stores it: a dictionary, and a position in it for each row.

use std::sync::Arc;

use arrow::array::{AsArray, DictionaryArray};
use arrow::datatypes::{DataType, Field, Int32Type, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Encoding;
use parquet::file::metadata::ColumnChunkMetaData;

use super::{SegmentReader, Stripe, stripe, unreadable};
use crate::error::Result;

impl SegmentReader {
    /// All of a stripe's rows of a text column, or `None` if the file does not store them all that way.
    /// The dictionary may have values that none of the rows has.
    pub async fn read_coded(
        &self,
        stripe: &Stripe,
        column: usize,
    ) -> Result<Option<DictionaryArray<Int32Type>>> {
        let footer = &self.footer.arrow;
        let is_text = |root: &usize| *footer.schema().field(*root).data_type() == DataType::Utf8View;
        let Some(root) = self.root_of(column).filter(is_text) else { return Ok(None) };
        if !stripe::chunks_of(footer.metadata().row_group(stripe.group), &[root]).all(is_all_coded) {
            return Ok(None);
        }
        let read = async {
            let mut fields = footer.schema().fields().to_vec();
            let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
            fields[root] = Arc::new(Field::clone(&fields[root]).with_data_type(coded));
            let options = ArrowReaderOptions::new()
                .with_skip_arrow_metadata(true)
                .with_schema(Schema::new(fields).into());
            let footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
            self.decode_roots_as(footer, stripe, &[root], None).await
        };
        let arrays = read.await.map_err(|cause| unreadable(&self.table, &self.segment, cause))?;
        Ok(arrays.first().and_then(|array| array.as_dictionary_opt().cloned()))
    }
}

/// A writer stores plain values once its dictionary is full. The reader would then build a dictionary
/// of its own, which is right but slow.
pub fn is_all_coded(chunk: &ColumnChunkMetaData) -> bool {
    let of_data_pages = chunk.page_encoding_stats_mask().unwrap_or(chunk.encodings_mask());
    // `RLE` and `BIT_PACKED` are for the marks of NULLs.
    #[expect(deprecated)]
    let coded = [Encoding::RLE_DICTIONARY, Encoding::PLAIN_DICTIONARY, Encoding::RLE, Encoding::BIT_PACKED];
    of_data_pages.encodings().all(|encoding| coded.contains(&encoding))
}
