//! Reads the actions out of the Arrow batches that a log replay gives.
//!
//! delta-rs has its own view of these batches, but that gives a path only after decoding it.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int32Type, Int64Type};
use delta_kernel::engine::arrow_expression::evaluate_expression::to_json;
use deltalake_core::kernel::{DeletionVectorDescriptor, Transaction};

use super::{Action, Add, Domain, LogPath, Remove};
use crate::error::{Result, damaged};

/// The action in each row of a batch that has the kernel's scan row schema.
pub fn adds(batch: RecordBatch) -> Result<Vec<Add>> {
    let files = StructArray::from(batch);
    (0..files.len()).map(|row| add(Row { array: &files, row })).collect()
}

fn add(file: Row<'_>) -> Result<Add> {
    let constants = file.child("fileConstantValues");
    Ok(Add {
        path: LogPath::from_log(required(file.text("path"), "path")?),
        partition_values: constants.and_then(|row| row.map("partitionValues")).unwrap_or_default(),
        size: required(file.number::<Int64Type>("size"), "size")?,
        modification_time: file.number::<Int64Type>("modificationTime").unwrap_or_default(),
        data_change: true,
        stats: file.text("stats").or_else(|| file.json("stats_parsed")),
        tags: constants.and_then(|row| row.map("tags")),
        deletion_vector: file.child("deletionVector").map(deletion_vector).transpose()?.flatten(),
        base_row_id: constants.and_then(|row| row.number::<Int64Type>("baseRowId")),
        default_row_commit_version: constants
            .and_then(|row| row.number::<Int64Type>("defaultRowCommitVersion")),
        clustering_provider: constants.and_then(|row| row.text("clusteringProvider")),
    })
}

/// The `remove`, `txn` and `domainMetadata` actions in a batch, as far as it has columns for them.
pub fn others(batch: &RecordBatch) -> Result<Vec<Action>> {
    let rows = StructArray::from(batch.clone());
    let action = |row: Row<'_>| {
        Ok(Action {
            remove: row.child("remove").map(remove).transpose()?.flatten().map(Box::new),
            txn: row.child("txn").and_then(transaction),
            domain_metadata: row.child("domainMetadata").and_then(domain),
            ..Action::default()
        })
    };
    let has_action = |row: &usize| rows.columns().iter().any(|kind| kind.is_valid(*row));
    (0..rows.len()).filter(has_action).map(|row| action(Row { array: &rows, row })).collect()
}

fn remove(file: Row<'_>) -> Result<Option<Remove>> {
    let Some(path) = file.text("path") else { return Ok(None) };
    Ok(Some(Remove {
        path: LogPath::from_log(path),
        data_change: false,
        deletion_timestamp: file.number::<Int64Type>("deletionTimestamp"),
        extended_file_metadata: file.flag("extendedFileMetadata"),
        partition_values: file.map("partitionValues"),
        size: file.number::<Int64Type>("size"),
        tags: file.map("tags"),
        deletion_vector: file.child("deletionVector").map(deletion_vector).transpose()?.flatten(),
        base_row_id: file.number::<Int64Type>("baseRowId"),
        default_row_commit_version: file.number::<Int64Type>("defaultRowCommitVersion"),
    }))
}

fn transaction(txn: Row<'_>) -> Option<Transaction> {
    let updated = txn.number::<Int64Type>("lastUpdated");
    Some(Transaction::new_with_last_update(txn.text("appId")?, txn.number::<Int64Type>("version")?, updated))
}

fn domain(row: Row<'_>) -> Option<Domain> {
    Some(Domain {
        domain: row.text("domain")?,
        configuration: row.text("configuration")?,
        removed: row.flag("removed")?,
    })
}

/// Some checkpoints hold a struct of NULLs for a file that has no deletion vector.
fn deletion_vector(vector: Row<'_>) -> Result<Option<DeletionVectorDescriptor>> {
    let Some(storage_type) = vector.text("storageType") else { return Ok(None) };
    Ok(Some(DeletionVectorDescriptor {
        storage_type: storage_type
            .parse()
            .map_err(|_| damaged!("a deletion vector has the unknown storage type '{storage_type}'"))?,
        path_or_inline_dv: required(vector.text("pathOrInlineDv"), "deletionVector.pathOrInlineDv")?,
        offset: vector.number::<Int32Type>("offset"),
        size_in_bytes: required(vector.number::<Int32Type>("sizeInBytes"), "deletionVector.sizeInBytes")?,
        cardinality: required(vector.number::<Int64Type>("cardinality"), "deletionVector.cardinality")?,
    }))
}

fn required<T>(value: Option<T>, field: &str) -> Result<T> {
    value.ok_or_else(|| damaged!("an add action has no {field}"))
}

/// One row of a struct array. Each getter gives `None` for a field that is absent or NULL.
#[derive(Clone, Copy)]
struct Row<'a> {
    array: &'a StructArray,
    row: usize,
}

impl<'a> Row<'a> {
    fn field(self, name: &str) -> Option<&'a ArrayRef> {
        self.array.column_by_name(name).filter(|field| field.is_valid(self.row))
    }

    fn child(self, name: &str) -> Option<Self> {
        Some(Self { array: self.field(name)?.as_struct_opt()?, row: self.row })
    }

    fn number<T: ArrowPrimitiveType>(self, name: &str) -> Option<T::Native> {
        Some(self.field(name)?.as_primitive_opt::<T>()?.value(self.row))
    }

    fn flag(self, name: &str) -> Option<bool> {
        Some(self.field(name)?.as_boolean_opt()?.value(self.row))
    }

    fn text(self, name: &str) -> Option<String> {
        text_at(self.field(name)?, self.row)
    }

    fn json(self, name: &str) -> Option<String> {
        let json = to_json(&self.field(name)?.slice(self.row, 1)).ok()?;
        text_at(&json, 0).filter(|json| !json.is_empty())
    }

    fn map(self, name: &str) -> Option<HashMap<String, Option<String>>> {
        let entries = self.field(name)?.as_map_opt()?.value(self.row);
        let entry = |at| Some((text_at(entries.column(0), at)?, text_at(entries.column(1), at)));
        Some((0..entries.len()).filter_map(entry).collect())
    }
}

fn text_at(array: &ArrayRef, row: usize) -> Option<String> {
    let text = match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Utf8 => array.as_string::<i32>().value(row),
        DataType::LargeUtf8 => array.as_string::<i64>().value(row),
        DataType::Utf8View => array.as_string_view().value(row),
        _ => return None,
    };
    Some(text.to_owned())
}
