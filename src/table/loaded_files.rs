//! The record of the files that `LOAD NEW` has loaded into a table, or skipped.
//!
//! It is a list that only grows, kept in [attachments](super::attachment) called *pages*. A version names
//! the last page, which names all those before it. A commit copies the last page with its own entries
//! added, or starts another once that is full. So it writes about as much after a million files as
//! after a hundred, and the log holds one number. The last page also has the range of addresses in each of
//! the others, so a load of today's folder reads no page of earlier days.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::attachment::{Attachment, ContentId};
use super::{History, Snapshot, Table, Version};
use crate::error::{Result, bail};
use crate::storage::CacheKey;
use crate::time::Instant;

const KIND: Attachment = Attachment::LOADED_FILES;
const FORMAT: u32 = 1;

/// A page with this many entries takes no more.
const FULL_PAGE: usize = 256;

/// A file, as it was when it was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileEntry {
    /// Its absolute path, or its URL in a bucket.
    pub address: String,
    pub size: u64,
    pub modified: Instant,
    /// In a bucket this tells whether it has changed, since a listing and a read give different times.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub e_tag: Option<String>,
    /// Set if it could not be loaded: a checksum of the statement and the columns that it was tried with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped_under: Option<u32>,
    /// The commit that recorded it, which fills these two in.
    pub version: Version,
    pub time: Instant,
}

impl FileEntry {
    pub fn is_loaded(&self) -> bool {
        self.skipped_under.is_none()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Page {
    format: u32,
    /// The full pages before it, oldest first.
    earlier: Vec<EarlierPage>,
    files: Vec<FileEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct EarlierPage {
    id: ContentId,
    /// The least and the greatest of its addresses.
    least: String,
    greatest: String,
}

/// From the least to the greatest. `None` if there are none.
fn range_of<'a>(addresses: impl Iterator<Item = &'a str> + Clone) -> Option<RangeInclusive<&'a str>> {
    Some(addresses.clone().min()?..=addresses.max()?)
}

impl Page {
    fn decode(table: &Table, bytes: &[u8]) -> Result<(Self, usize)> {
        let json = zstd::decode_all(bytes)?;
        let page: Self = serde_json::from_slice(&json)?;
        if page.format > FORMAT {
            bail!("{} of {table} has a form that this release does not read; upgrade lakesh", KIND.title);
        }
        Ok((page, json.len()))
    }
}

/// The record of one version, or the pages of it that may have some addresses.
#[derive(Default)]
pub struct LoadedFiles {
    /// Its last page. `None` if it is empty.
    pub id: Option<ContentId>,
    pages: Vec<Arc<Page>>,
}

impl LoadedFiles {
    /// The latest entry for each address.
    pub fn by_address(&self) -> HashMap<&str, &FileEntry> {
        let mut entries = HashMap::with_capacity(self.pages.iter().map(|page| page.files.len()).sum());
        entries.extend(self.pages.iter().flat_map(|page| &page.files).map(|file| (&*file.address, file)));
        entries
    }

    pub(super) fn pages(&self) -> Vec<ContentId> {
        self.pages
            .last()
            .into_iter()
            .flat_map(|last| &last.earlier)
            .map(|page| page.id)
            .chain(self.id)
            .collect()
    }
}

/// What a load adds to the record. It commits only while none of the files has been loaded.
pub struct NewEntries {
    /// The record in which that was last checked.
    pub checked_in: Option<ContentId>,
    pub files: Vec<FileEntry>,
}

impl NewEntries {
    /// One of the files that `latest` has loaded already.
    pub(super) async fn loaded_in(&self, latest: &Snapshot) -> Result<Option<&str>> {
        if latest.attachment(KIND).await? == self.checked_in {
            return Ok(None);
        }
        let addresses = Vec::from_iter(self.files.iter().map(|file| file.address.as_str()));
        let record = latest.loaded_files_among(&addresses).await?;
        let known = record.by_address();
        Ok(addresses.into_iter().find(|address| known.get(address).is_some_and(|entry| entry.is_loaded())))
    }

    /// Writes the last page of the version after `current`.
    pub(super) async fn write(
        &self,
        table: &Table,
        current: Option<&Snapshot>,
        version: Version,
        time: Instant,
    ) -> Result<ContentId> {
        let mut page = Page { format: FORMAT, ..Page::default() };
        if let Some(current) = current
            && let Some(id) = current.attachment(KIND).await?
        {
            let last = current.page(id).await?;
            page.earlier.clone_from(&last.earlier);
            if last.files.len() < FULL_PAGE {
                page.files.clone_from(&last.files);
            } else if let Some(range) = range_of(last.files.iter().map(|file| file.address.as_str())) {
                let (least, greatest) = range.into_inner();
                page.earlier.push(EarlierPage { id, least: least.into(), greatest: greatest.into() });
            }
        }
        page.files.extend(self.files.iter().map(|file| FileEntry { version, time, ..file.clone() }));
        let bytes = zstd::encode_all(&serde_json::to_vec(&page)?[..], 1)?;
        let id = ContentId::random_for(&bytes);
        table.folder.put(&KIND.path(id), bytes).await.map(|()| id)
    }
}

impl Snapshot {
    pub async fn loaded_files(&self) -> Result<LoadedFiles> {
        self.pages_where(|_| true).await
    }

    /// A part of the record that has every entry for `addresses`.
    pub async fn loaded_files_among(&self, addresses: &[&str]) -> Result<LoadedFiles> {
        let range = range_of(addresses.iter().copied());
        let may_hold_one = |page: &EarlierPage| {
            range.as_ref().is_some_and(|it| *it.start() <= &*page.greatest && &*page.least <= *it.end())
        };
        self.pages_where(may_hold_one).await
    }

    async fn pages_where(&self, is_needed: impl Fn(&EarlierPage) -> bool) -> Result<LoadedFiles> {
        let Some(id) = self.attachment(KIND).await? else { return Ok(LoadedFiles::default()) };
        let last = self.page(id).await?;
        let needed = Vec::from_iter(last.earlier.iter().filter(|page| is_needed(page)).map(|page| page.id));
        let earlier = futures::stream::iter(needed).map(|id| self.page(id));
        let mut pages: Vec<_> = earlier.buffered(16).try_collect().await?;
        pages.push(last);
        Ok(LoadedFiles { id: Some(id), pages })
    }

    async fn page(&self, id: ContentId) -> Result<Arc<Page>> {
        let Table { folder, cache, .. } = &self.table;
        let file = format!("{}{}", folder.url(), KIND.path(id)).into();
        let key = CacheKey { file, kind: "loaded files", part: (0, 0) };
        if let Some(page) = cache.get(&key) {
            return Ok(page);
        }
        let (page, bytes) = Page::decode(&self.table, &self.read_attachment(KIND, id).await?)?;
        Ok(cache.insert(key, page, bytes))
    }
}

/// Those of the files at `paths` that are no page of any version in the log of `latest`.
pub(super) async fn unused_among(
    mut paths: HashSet<String>,
    latest: &Snapshot,
    history: &History,
) -> Result<HashSet<String>> {
    let table = &latest.table;
    let actions = history.commits.iter().flat_map(|commit| &commit.actions);
    let mut last_pages: Vec<ContentId> = actions.filter_map(|action| KIND.named_by(action)).collect();
    if !paths.is_empty()
        && let Some(first) = table.at(history.earliest()).await?
    {
        last_pages.splice(..0, first.attachment(KIND).await?);
    }
    last_pages.iter().for_each(|id| _ = paths.remove(&KIND.path(*id)));
    // The newest usually names all that are left. After a `RESTORE`, an older one may have others.
    while let Some(id) = last_pages.pop().filter(|_| !paths.is_empty()) {
        if let Some(bytes) = KIND.read(table, id).await? {
            let (page, _) = Page::decode(table, &bytes)?;
            page.earlier.iter().for_each(|page| _ = paths.remove(&KIND.path(page.id)));
        }
    }
    Ok(paths)
}
