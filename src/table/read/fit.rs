//! Compares the columns that a file has with those of its table, which may have changed since.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use futures::{StreamExt, TryStreamExt};

use super::SegmentReader;
use crate::error::{Error, Result};
use crate::table::features::widening::{self, can_widen};
use crate::table::schema::{delta_type, sql_type};
use crate::table::{Segment, Snapshot};
use crate::variant::{has_stored_shape, is_variant};

impl SegmentReader {
    /// Whether the file has values for a column, rather than being older than it.
    pub fn holds(&self, column: usize) -> bool {
        self.root_of(column).is_some()
    }

    fn readings(&self) -> Vec<(&Field, Option<&DataType>)> {
        self.columns.readings(self.footer.arrow.schema().fields())
    }
}

impl Snapshot {
    /// Those of `segments` whose files still hold the values of a dropped column or field.
    pub async fn holding_dropped_columns(&self, segments: Vec<Arc<Segment>>) -> Result<Vec<Arc<Segment>>> {
        if !self.definition.may_hold_dropped_columns() {
            return Ok(Vec::new());
        }
        let looks = futures::stream::iter(segments).map(|segment| async move {
            let reader = SegmentReader::open(&self.table, &self.definition.copied_columns, &segment).await?;
            let has_dropped = reader.readings().iter().any(|(_, wanted)| wanted.is_none());
            Ok::<_, Error>(has_dropped.then_some(segment))
        });
        looks.buffered(16).try_filter_map(|segment| std::future::ready(Ok(segment))).try_collect().await
    }

    /// Why an unused segment's file cannot be part of the table as it is now, if it cannot.
    pub async fn why_unfit(&self, segment: &Arc<Segment>) -> Result<Option<String>> {
        let columns = &self.definition.columns;
        let values = &segment.add.partition_values;
        let has_value = |column: &usize| values.contains_key(columns.stored_name(*column));
        if values.len() != columns.partitions().len() || !columns.partitions().iter().all(has_value) {
            return Ok(Some("the table has other partition columns now".into()));
        }
        let reader = SegmentReader::open(&self.table, columns, segment).await?;
        let readings = reader.readings();
        if readings.iter().all(|(_, wanted)| wanted.is_none()) {
            return Ok(Some("it has none of the columns that the table has now".into()));
        }
        let may_widen = self.definition.protocol.supports(widening::FEATURE);
        Ok(readings.into_iter().find_map(|(field, wanted)| {
            let found = field.data_type();
            let wanted =
                wanted.filter(|wanted| !is_readable_as(found, wanted, may_widen, segment.is_tagged))?;
            Some(format!(
                "its {} is {}, and the table's is now {}",
                field.name(),
                sql_type(found),
                sql_type(wanted)
            ))
        }))
    }
}

/// Whether every Delta reader takes values of the type `found` for a column of the type `wanted`.
fn is_readable_as(found: &DataType, wanted: &DataType, may_widen: bool, is_ours: bool) -> bool {
    let both = |test: fn(&DataType) -> bool| test(found) && test(wanted);
    // Other writers leave out some of Parquet's annotations.
    let is_same_kind = both(DataType::is_integer) || both(|it| it.is_string() || it.is_binary());
    match (delta_type(found), delta_type(wanted)) {
        _ if is_variant(wanted) => has_stored_shape(found),
        _ if found.is_null() || both(|it| matches!(it, DataType::Timestamp(..))) => true,
        _ if is_same_kind && !is_ours => true,
        _ if matches!((found, wanted), (DataType::Date32, DataType::Timestamp(_, None))) => may_widen,
        (Ok(found), Ok(wanted)) => found == wanted || (may_widen && can_widen(&found, &wanted)),
        _ => false,
    }
}
