//! Bitmap indexes: one sidecar file for each data file.
//!
//! For each indexed column the file holds a sorted dictionary, the rows of each value as a roaring
//! bitmap, and the rows that are NULL. Rows are positions in the data file, so a deletion vector
//! leaves the index valid. The dictionary is cut into blocks, so one value loads without the rest.
//! Every part has a checksum: a damaged index gives an error, never other rows.

mod bitmap;
mod build;
mod format;
mod inversion;
mod read;
mod rows;
mod text_sort;

pub use build::{BuiltColumn, assemble, can_index, is_free_text};
pub use format::{DataFile, for_copy, is_sound};
#[cfg(test)]
pub use format::{Postings, Values};
pub use inversion::Inversion;
pub use read::{ColumnIndex, Index};
pub use rows::Rows;

/// Where indexes are kept in a table's folder. Other tools leave folders that start with `_` alone.
pub const FOLDER: &str = "_lakesh/index";

/// The path of the index of the data file at `data_path`.
pub fn path_for(data_path: &str) -> String {
    let name = data_path.rsplit('/').next().unwrap_or(data_path);
    format!("{FOLDER}/{name}.{:08x}.idx", crc32fast::hash(data_path.as_bytes()))
}
