//! Tells files from the empty objects with which some tools mark a folder in a bucket.
//!
//! A marker's name mostly ends in a slash, which object_store drops. So a listing shows it as an empty
//! file that can be neither read nor deleted. Markers are kept out of listings.

use std::cmp::Reverse;
use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Attribute, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, Result};

/// Ends the name of a marker from Amazon EMR or an old Hadoop.
const HADOOP_SUFFIX: &str = "_$folder$";
/// The metadata of a marker from Azure's tools, whose name has no slash.
const AZURE_FLAG: &str = "hdi_isfolder";

/// The files among `objects`. `folders` are known to be folders, which saves a request for each.
pub async fn files_among(
    store: &dyn ObjectStore,
    mut objects: Vec<ObjectMeta>,
    folders: &[Path],
) -> Result<Vec<ObjectMeta>> {
    // A file and a marker can be listed under one name.
    objects.sort_by(|a, b| (&a.location, Reverse(a.size)).cmp(&(&b.location, Reverse(b.size))));
    objects.dedup_by(|a, b| a.location == b.location);
    let keys = objects.iter().map(|object| object.location.as_ref());
    let parents = keys.flat_map(parents_of);
    let folders: HashSet<&str> = parents.chain(folders.iter().map(Path::as_ref)).collect();
    let empty = objects.iter().filter(|object| object.size == 0).map(|object| object.location.clone());
    let (mut markers, unsure): (HashSet<Path>, HashSet<Path>) =
        empty.partition(|key| folders.contains(key.as_ref()) || key.as_ref().ends_with(HADOOP_SUFFIX));
    let mut checks = futures::stream::iter(unsure)
        .map(|key| async move { Ok::<_, Error>(is_marker(store, &key).await?.then_some(key)) })
        .buffer_unordered(16);
    while let Some(marker) = checks.try_next().await? {
        markers.extend(marker);
    }
    objects.retain(|object| !markers.contains(&object.location));
    Ok(objects)
}

/// Deletes the markers of the partitions under `folder` that have no file, and returns those that would not go.
pub async fn remove_empty_partitions(store: &dyn ObjectStore, folder: &Path) -> Result<Vec<Path>> {
    let markers = empty_partitions(store, folder).await?;
    if markers.is_empty() {
        return Ok(markers);
    }
    // The inner ones first, since a hierarchical namespace keeps a folder that holds another.
    for marker in markers.iter().rev() {
        store.delete(marker).await.ok();
    }
    empty_partitions(store, folder).await
}

async fn empty_partitions(store: &dyn ObjectStore, folder: &Path) -> Result<Vec<Path>> {
    let objects: Vec<ObjectMeta> = store.list(Some(folder)).try_collect().await?;
    let is_partition = |key: &Path| key != folder && key.filename().is_some_and(|name| name.contains('='));
    let empty = objects.iter().filter(|object| object.size == 0).map(|object| object.location.clone());
    let mut markers = Vec::from_iter(empty.filter(is_partition));
    if !markers.is_empty() {
        let files = files_among(store, objects, std::slice::from_ref(folder)).await?;
        let keys = || files.iter().map(|file| file.location.as_ref());
        let occupied: HashSet<&str> = keys().flat_map(parents_of).chain(keys()).collect();
        markers.retain(|marker| !occupied.contains(marker.as_ref().trim_end_matches(HADOOP_SUFFIX)));
        markers.sort();
    }
    Ok(markers)
}

fn parents_of(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').map(|(at, _)| &key[..at])
}

async fn is_marker(store: &dyn ObjectStore, key: &Path) -> Result<bool> {
    match store.get_opts(key, GetOptions { head: true, ..GetOptions::default() }).await {
        Ok(found) => Ok(found.attributes.get(&Attribute::Metadata(AZURE_FLAG.into())).is_some()),
        Err(Error::NotFound { .. }) => Ok(true),
        // It is the business of whoever reads the file to report that.
        Err(Error::PermissionDenied { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}
