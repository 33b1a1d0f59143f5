//! Which of a file's columns order its rows, get statistics in the log, and get an index.

use arrow::array::ArrayRef;
use arrow::datatypes::Field;

use super::stored::{FileSchema, Leaf};
use crate::index;
use crate::table::Definition;
use crate::table::features::clustering::StoredPath;
use crate::table::features::mapping;
use crate::table::schema::{self, column_position, inner_fields, same_name};

/// Delta's default for how many of the first columns get statistics.
const STATS_COUNT: usize = 32;

/// What orders the rows of a file: `CLUSTERED BY` or else the table's liquid clustering, and then the time.
pub fn sort_keys(definition: &Definition, file: &FileSchema) -> Vec<Leaf> {
    let layout = &definition.layout;
    let liquid = definition.clustering.iter().filter(|_| layout.clustered_by.is_empty()).cloned();
    let own = layout.sort_columns().filter_map(|name| stored_path(definition, [name.as_str()]));
    let leaves = Leaf::all_of(&file.schema);
    let leaf_at = |path: StoredPath| leaves.iter().find(|leaf| is_within(&leaf.path, &path)).cloned();
    liquid.chain(own).filter_map(leaf_at).collect()
}

/// The leaves that get statistics: those that the table's properties choose, its sort `keys`, and all that cluster it.
pub fn measured_leaves(definition: &Definition, file: &FileSchema, keys: &[Leaf]) -> Vec<Leaf> {
    let listed: Option<Vec<StoredPath>> = definition.column_list(Definition::STATS_COLUMNS).map(|names| {
        let path = |name: &str| {
            let parts = name.split('.').map(|part| part.trim_matches('`'));
            stored_path(definition, [name]).or_else(|| stored_path(definition, parts))
        };
        names.into_iter().filter_map(path).collect()
    });
    // Any negative count means all.
    let count =
        definition.property(Definition::STATS_COUNT).and_then(|count| count.trim().parse::<i64>().ok());
    let is_chosen = |at: usize, leaf: &Leaf| match (&listed, count) {
        (Some(paths), _) => paths.iter().any(|path| is_within(&leaf.path, path)),
        (None, Some(count)) => usize::try_from(count).ok().is_none_or(|count| at < count),
        // A wide struct does not take the place of the columns after it.
        (None, None) => at < STATS_COUNT || (leaf.is_column() && leaf.column < STATS_COUNT),
    };
    let is_key = |leaf: &Leaf| {
        keys.contains(leaf) || definition.clustering.iter().any(|path| is_within(&leaf.path, path))
    };
    let is_data = |leaf: &Leaf| {
        let column = file.sources[leaf.column];
        column < definition.fields.len() && !definition.columns.is_partition(column)
    };
    let leaves = Leaf::all_of(&file.schema).into_iter().enumerate();
    leaves
        .filter(|(at, leaf)| is_data(leaf) && (is_chosen(*at, leaf) || is_key(leaf)))
        .map(|(_, leaf)| leaf)
        .collect()
}

/// The names in files of a column and of fields inside it. `None` if the table has no such field.
fn stored_path<'a>(definition: &Definition, names: impl IntoIterator<Item = &'a str>) -> Option<StoredPath> {
    let mut siblings = definition.fields.clone();
    let step = |name: &str| {
        let field = siblings.swap_remove(column_position(&siblings, name).ok()?);
        siblings = inner_fields(&field.data_type);
        Some(mapping::stored_name(&field, definition.mapping()))
    };
    names.into_iter().map(step).collect()
}

fn is_within(path: &[String], outer: &[String]) -> bool {
    path.len() >= outer.len() && path.iter().zip(outer).all(|(a, b)| same_name(a, b))
}

/// Which columns get an index: those that `lakesh.index.columns` lists, else all but free text.
pub struct IndexPolicy(Option<Vec<String>>);

impl IndexPolicy {
    pub fn of(definition: &Definition) -> Self {
        Self(
            definition
                .column_list(Definition::INDEX_COLUMNS)
                .map(|names| names.into_iter().map(str::to_owned).collect()),
        )
    }

    /// Whether the table names its indexed columns.
    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a column is worth reading in order to ask [`Self::wants`].
    pub fn may_index(&self, field: &Field) -> bool {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| schema::same_name(name, field.name()));
        index::can_index(field.data_type()) && self.0.as_ref().is_none_or(is_listed)
    }

    /// Whether a column, given as its consecutive parts, gets an index.
    pub fn wants(&self, field: &Field, parts: &[ArrayRef]) -> bool {
        self.may_index(field) && (self.0.is_some() || !index::is_free_text(parts))
    }
}
