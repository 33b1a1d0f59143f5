//! What the system tables are built from.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;

use crate::engine::catalog::entry::ResolvedName;
use crate::engine::catalog::lookup::{Catalog, Object};
use crate::error::Result;
use crate::job::Job;
use crate::sql::Name;
use crate::table::Snapshot;

/// The lake as one statement sees it. The layers that run queries provide this.
#[async_trait]
pub trait Lake: Sync {
    fn catalog(&self) -> &Catalog;

    fn job(&self) -> &Job;

    /// Whether schemas go by Druid's names.
    fn speaks_druid(&self) -> bool;

    /// The version of this table that the statement sees.
    fn pinned(&self, latest: Arc<Snapshot>) -> Arc<Snapshot>;

    async fn columns_of_view(&self, name: &Name, text: &str) -> Result<SchemaRef>;
}

/// The tables and views of some names. One that cannot be read is left out, with a warning.
pub async fn objects_at(catalog: &Catalog, names: Vec<ResolvedName>, job: &Job) -> Vec<(Name, Object)> {
    let mut objects = Vec::new();
    for resolved in names {
        match catalog.object(&resolved).await {
            Ok(object) => objects.extend(object.map(|object| (resolved.name, object))),
            Err(cause) => job.warn(format!("{} is left out: {cause}", resolved.name)),
        }
    }
    objects
}

pub(super) async fn objects(lake: Option<&dyn Lake>) -> Result<Vec<(Name, Object)>> {
    let Some(lake) = lake else { return Ok(Vec::new()) };
    Ok(objects_at(lake.catalog(), lake.catalog().all_names().await?, lake.job()).await)
}

/// What `rows_of` gives for each table. One that cannot be read is left out, with a warning.
pub(super) async fn of_each_table<'a, T, F: Future<Output = Result<Vec<T>>>>(
    lake: Option<&'a dyn Lake>,
    rows_of: impl Fn(&'a Catalog, Arc<Snapshot>) -> F,
) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    for (name, object) in objects(lake).await? {
        if let (Object::Table { snapshot, .. }, Some(lake)) = (object, lake) {
            match rows_of(lake.catalog(), lake.pinned(snapshot)).await {
                Ok(more) => rows.extend(more),
                Err(cause) => lake.job().warn(format!("{name} is left out: {cause}")),
            }
        }
    }
    Ok(rows)
}
