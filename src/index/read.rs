//! Reads the parts of an index that a question needs, through the cache.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use arrow::buffer::BooleanBuffer;

use super::bitmap::{corrupt, decode_rows};
use super::format::{Block, Contents, DataFile, Directory, Postings, Section, Values};
use super::rows::Rows;
use crate::error::{Result, damaged};
use crate::storage::{Cache, CacheKey, Folder};

/// The first read takes this much, which holds the directory of all but the widest tables.
const HEAD_BYTES: u64 = 8192;

#[derive(Debug)]
struct Head {
    directory: Directory,
    body_start: u64,
    /// Names this build of the index in the cache: a rebuilt one has other offsets.
    cache_name: Arc<str>,
}

/// Remembers that a file in a bucket has no index, which saves a request for each query.
struct Absent;

/// The index of one data file.
#[derive(Debug)]
pub struct Index {
    folder: Folder,
    path: String,
    cache: Cache,
    head: Arc<Head>,
}

impl Index {
    /// Opens the index of `file`, which `cache_name` names in the cache. `None` if it has none.
    pub async fn open(
        folder: &Folder,
        file: &DataFile,
        cache: &Cache,
        cache_name: &Arc<str>,
    ) -> Result<Option<Self>> {
        let path = super::path_for(&file.path);
        let key = Self::key(cache_name);
        let head = match cache.get(&key) {
            Some(head) => head,
            None => {
                if cache.get::<Absent>(&key).is_some() {
                    return Ok(None);
                }
                let Some(info) = folder.head(&path).await? else {
                    folder.is_remote().then(|| cache.insert(key, Absent, 0));
                    return Ok(None);
                };
                let prefix = async |length: u64| {
                    folder.get_ranges(&path, std::slice::from_ref(&(0..length.min(info.size)))).await
                };
                let mut bytes = prefix(HEAD_BYTES).await?.concat();
                let end = Directory::end(&bytes)?;
                if end > bytes.len() {
                    bytes = prefix(end as u64).await?.concat();
                }
                let directory = Directory::read(&bytes)?;
                if directory.file != *file {
                    return Err(damaged!("it describes another file, {}", directory.file.path));
                }
                let cache_name = format!("{cache_name}#{:x}", crc32fast::hash(&bytes[..end])).into();
                cache.insert(key, Head { directory, body_start: end as u64, cache_name }, end * 2)
            }
        };
        Ok(Some(Self { folder: folder.clone(), path, cache: cache.clone(), head }))
    }

    fn key(cache_name: &Arc<str>) -> CacheKey {
        CacheKey { file: cache_name.clone(), kind: "index", part: (0, 0) }
    }

    pub fn forget(cache: &Cache, cache_name: &Arc<str>) {
        cache.remove(&Self::key(cache_name));
    }

    /// Where to cache something of one `kind` that is made of this index.
    pub fn cache_key(&self, kind: &'static str, part: (u64, u64)) -> CacheKey {
        CacheKey { file: self.head.cache_name.clone(), kind, part }
    }

    /// How many rows the data file has.
    pub fn rows(&self) -> usize {
        self.head.directory.rows as usize
    }

    /// The index of one column, or `None` if it is not indexed.
    pub async fn column(&self, name: &str) -> Result<Option<ColumnIndex<'_>>> {
        let Some(section) = self.head.directory.columns.get(name) else { return Ok(None) };
        let decode = |_, json: &[u8]| serde_json::from_slice(json).map_err(|_| corrupt());
        let contents = self.load(&[*section], decode).await?.remove(0);
        Ok(Some(ColumnIndex { index: self, contents }))
    }

    /// Decodes sections, fetching those that are not cached in one request.
    async fn load<T: Decoded>(
        &self,
        sections: &[Section],
        decode: impl Fn(usize, &[u8]) -> Result<T>,
    ) -> Result<Vec<Arc<T>>> {
        let key = |section: &Section| CacheKey {
            file: self.head.cache_name.clone(),
            kind: "index section",
            part: (section.offset(), 0),
        };
        let mut loaded: Vec<Option<Arc<T>>> =
            sections.iter().map(|section| self.cache.get(&key(section))).collect();
        let missing: Vec<usize> = (0..sections.len()).filter(|at| loaded[*at].is_none()).collect();
        if !missing.is_empty() {
            let ranges: Vec<_> = missing.iter().map(|at| sections[*at].range(self.head.body_start)).collect();
            let fetched = self.folder.get_ranges(&self.path, &ranges).await?;
            for (at, packed) in missing.into_iter().zip(fetched) {
                let payload = sections[at].unpack(&packed)?;
                let value = decode(at, &payload)?;
                let bytes = value.bytes(&payload);
                loaded[at] = Some(self.cache.insert(key(&sections[at]), value, bytes));
            }
        }
        loaded.into_iter().map(|value| value.ok_or_else(corrupt)).collect()
    }
}

/// What a section is decoded into.
trait Decoded: Send + Sync + 'static {
    /// About how much memory it takes.
    fn bytes(&self, payload: &[u8]) -> usize {
        payload.len() * 2
    }
}

impl Decoded for Contents {}

impl Decoded for Values {}

impl Decoded for Postings {
    fn bytes(&self, _: &[u8]) -> usize {
        self.memory_size()
    }
}

impl Decoded for Rows {
    fn bytes(&self, _: &[u8]) -> usize {
        match self {
            Self::Listed(rows) => size_of_val(rows.as_slice()),
            Self::Bits(bits) => bits.inner().capacity(),
        }
    }
}

/// The index of one column.
pub struct ColumnIndex<'a> {
    index: &'a Index,
    contents: Arc<Contents>,
}

/// Some of one block's values, by position.
struct Chosen<'a> {
    block: &'a Block,
    values: Arc<Values>,
    positions: Vec<usize>,
}

impl ColumnIndex<'_> {
    /// The rows that are NULL.
    pub async fn nulls(&self) -> Result<Arc<Rows>> {
        let decode = |_, bytes: &[u8]| decode_rows(bytes, self.index.rows());
        Ok(self.index.load(&[self.contents.nulls], decode).await?.remove(0))
    }

    /// Into how many blocks the dictionary is cut.
    pub fn block_count(&self) -> usize {
        self.contents.blocks.len()
    }

    /// The values in some of the blocks, with how many rows have each. They are not cached.
    pub async fn values(&self, blocks: Range<usize>) -> Result<Vec<Values>> {
        let blocks = &self.contents.blocks[blocks];
        let ranges: Vec<_> =
            blocks.iter().map(|block| block.values.range(self.index.head.body_start)).collect();
        let fetched = self.index.folder.get_ranges(&self.index.path, &ranges).await?;
        blocks
            .iter()
            .zip(fetched)
            .map(|(block, packed)| Values::decode(&block.values.unpack(&packed)?))
            .collect()
    }

    /// The rows that are not NULL and not among `rows`.
    pub async fn other_rows(&self, rows: &Rows) -> Result<Rows> {
        let total = self.index.rows();
        Ok(rows.or(self.nulls().await?.as_ref(), total).not(total))
    }

    /// The rows that hold any of `wanted`, which must be sorted. Reads only the blocks that could.
    pub async fn rows_of(&self, wanted: &[String]) -> Result<Rows> {
        let blocks = &self.contents.blocks;
        let blocks_up_to = |value: &String| blocks.partition_point(|block| block.first <= *value);
        let groups: Vec<(&Block, &[String])> = (wanted.chunk_by(|a, b| blocks_up_to(a) == blocks_up_to(b)))
            .filter_map(|group| Some((&blocks[blocks_up_to(&group[0]).checked_sub(1)?], group)))
            .collect();
        let sections: Vec<Section> = groups.iter().map(|(block, _)| block.values).collect();
        let loaded = self.index.load(&sections, |_, payload| Values::decode(payload)).await?;
        let chosen = groups.into_iter().zip(loaded).map(|((block, group), values)| {
            let positions = group.iter().filter_map(|value| position(&values.sorted, value)).collect();
            Chosen { block, values, positions }
        });
        self.union(chosen.collect()).await
    }

    /// The rows whose value passes `test`, which sees the dictionary a block at a time and may give
    /// up by answering `None`. NULL rows are never included.
    pub async fn rows_where(
        &self,
        test: impl Fn(&StringViewArray) -> Option<BooleanBuffer>,
    ) -> Result<Option<Rows>> {
        let sections: Vec<Section> = self.contents.blocks.iter().map(|block| block.values).collect();
        let dictionary = self.index.load(&sections, |_, payload| Values::decode(payload)).await?;
        let passed: Option<Vec<BooleanBuffer>> =
            dictionary.iter().map(|values| test(&values.sorted)).collect();
        let Some(passed) = passed else { return Ok(None) };

        // When most values pass, it is less work to unite the others and take the complement.
        let passing: usize = passed.iter().map(BooleanBuffer::count_set_bits).sum();
        let invert = passing * 2 > passed.iter().map(BooleanBuffer::len).sum();
        let chosen =
            (self.contents.blocks.iter().zip(dictionary).zip(passed)).map(|((block, values), passed)| {
                let positions = if invert { !&passed } else { passed }.set_indices().collect();
                Chosen { block, values, positions }
            });
        let rows = self.union(chosen.collect()).await?;
        Ok(Some(if invert { self.other_rows(&rows).await? } else { rows }))
    }

    async fn union(&self, mut chosen: Vec<Chosen<'_>>) -> Result<Rows> {
        chosen.retain(|each| !each.positions.is_empty());
        let sections: Vec<Section> = chosen.iter().map(|each| each.block.postings).collect();
        let decode =
            |at: usize, payload: &[u8]| Postings::decode(payload, &chosen[at].values, self.index.rows());
        let postings = self.index.load(&sections, decode).await?;
        let mut lists = Vec::new();
        let mut bits = Vec::new();
        for (each, postings) in chosen.iter().zip(&postings) {
            each.positions.iter().for_each(|at| postings.gather(*at, &mut lists, &mut bits));
        }
        Ok(Rows::union(&lists, &bits, self.index.rows()))
    }
}

fn position(sorted: &StringViewArray, wanted: &str) -> Option<usize> {
    let (mut low, mut high) = (0, sorted.len());
    while low < high {
        let middle = low.midpoint(high);
        match sorted.value(middle).cmp(wanted) {
            std::cmp::Ordering::Less => low = middle + 1,
            std::cmp::Ordering::Equal => return Some(middle),
            std::cmp::Ordering::Greater => high = middle,
        }
    }
    None
}
