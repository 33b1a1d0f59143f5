//! Liquid clustering. Its columns are kept in a metadata domain, by their names in files.
//!
//! lakesh sorts each file by them and gives them statistics. It does not share rows out among files as
//! Spark does, so it names no `clusteringProvider`, and Spark stays free to cluster its files.

use serde::Deserialize;
use serde_json::json;

use super::mapping::{self, Mode};
use crate::error::{Context, Result};
use crate::table::log::Domain;
use crate::table::schema::{DataType, StructField, same_name};
use crate::table::{Definition, Snapshot};

pub const FEATURE: &str = "clustering";
pub const DOMAIN: &str = "delta.clustering";

/// A column, and then any fields inside it, by their names in files.
pub type StoredPath = Vec<String>;

/// Spark lists the parts of each path, and the protocol's example has plain names.
#[derive(Deserialize)]
#[serde(untagged)]
enum Column {
    Path(StoredPath),
    Name(String),
}

fn parse(configuration: &str) -> Result<Vec<Column>> {
    #[derive(Deserialize)]
    struct Configuration {
        #[serde(rename = "clusteringColumns", default)]
        columns: Vec<Column>,
    }
    let parsed: Configuration =
        serde_json::from_str(configuration).context(|| "its list of clustering columns is malformed")?;
    Ok(parsed.columns)
}

pub fn columns_in(configuration: &str) -> Result<Vec<StoredPath>> {
    let path = |column| match column {
        Column::Path(path) => path,
        Column::Name(name) => vec![name],
    };
    Ok(parse(configuration)?.into_iter().map(path).collect())
}

/// The domain that the commit after `current` must write, if any. Plain names are written anew as paths,
/// because the kernel makes no checkpoint of a table that has them.
pub async fn new_domain(current: &Snapshot, definition: &Definition) -> Result<Option<Domain>> {
    if !current.definition.protocol.supports(FEATURE) {
        return Ok(None);
    }
    let listed = current.domain(DOMAIN).await?.map(parse).transpose()?.unwrap_or_default();
    let has_names = listed.iter().any(|column| matches!(column, Column::Name(_)));
    let is_due = has_names || current.definition.clustering != definition.clustering;
    Ok(is_due.then(|| Domain::new(DOMAIN, json!({"clusteringColumns": definition.clustering}))))
}

/// Whether `fields` have a column or field at `path`.
pub fn is_among(path: &[String], fields: &[StructField], mode: Option<Mode>) -> bool {
    let Some((name, rest)) = path.split_first() else { return false };
    let field = fields.iter().find(|field| same_name(&mapping::stored_name(field, mode), name));
    match field.map(|field| &field.data_type) {
        Some(DataType::Struct(inner)) => is_among(rest, &Vec::from_iter(inner.fields().cloned()), mode),
        found => found.is_some() && rest.is_empty(),
    }
}
