//! Applies an `ALTER TABLE` to a table's columns, layout and properties.

use crate::engine::write::evolve::edit_at;
use crate::engine::write::properties;
use crate::error::{Result, bail};
use crate::sql::{Alteration, ColumnChange, NewColumn, Position};
use crate::table::schema::{self, StructField, column_position, same_name};
use crate::table::{Change, Definition, Layout, Properties};

/// A column or field that moves in the files: its path, and its new name, or `None` if it is dropped.
pub type Move = (Vec<String>, Option<String>);

/// A definition being edited, and what the edits ask of the stored rows.
pub struct DefinitionEdit {
    pub fields: Vec<StructField>,
    pub layout: Layout,
    pub properties: Properties,
    pub moves: Vec<Move>,
    pub rewrites: bool,
    pub rechecks: bool,
}

impl DefinitionEdit {
    pub fn of(definition: &Definition) -> Self {
        Self {
            fields: definition.fields.clone(),
            layout: definition.layout.clone(),
            properties: definition.properties().clone(),
            moves: Vec::new(),
            rewrites: false,
            rechecks: false,
        }
    }

    /// Returns a change that only says what was done, for the history.
    pub fn apply(&mut self, alteration: Alteration) -> Result<Change> {
        Ok(match alteration {
            Alteration::AddColumns(columns) => {
                let change = Change::new("ADD COLUMNS").parameter(
                    "columns",
                    serde_json::Value::from_iter(columns.iter().map(|new| new.field.name.clone())),
                );
                for NewColumn { parent, field, position } in columns {
                    self.rechecks |= !field.nullable;
                    edit_at(&mut self.fields, &parent, |siblings| {
                        insert_field(siblings, field, position.as_ref(), <[_]>::len)
                    })?;
                }
                change
            }
            Alteration::DropColumns(paths) => {
                for path in &paths {
                    self.take_column(path, |_, _, _| Ok(()))?;
                    self.follow(path, None)?;
                }
                Change::new("DROP COLUMNS").parameter(
                    "columns",
                    serde_json::Value::from_iter(paths.iter().map(|path| path.join("."))),
                )
            }
            Alteration::ChangeColumn(change) => self.change_column(change)?,
            Alteration::SetProperties(given) => {
                let given = properties::checked(given)?;
                self.rechecks = given.keys().any(|key| key.starts_with(Definition::CONSTRAINT_PREFIX));
                self.properties.extend(given.clone());
                Change::new("SET TBLPROPERTIES").parameter("properties", serde_json::to_string(&given)?)
            }
            Alteration::UnsetProperties { keys, if_exists } => {
                for key in &keys {
                    let removed = [key.clone(), properties::canonical_key(key)?]
                        .map(|key| self.properties.remove(&key));
                    if removed == [None, None] && !if_exists {
                        bail!("it has no property {key}; add IF EXISTS to let that pass");
                    }
                }
                Change::new("UNSET TBLPROPERTIES").parameter("properties", serde_json::to_string(&keys)?)
            }
            Alteration::AddConstraint { name, text } => {
                if self.properties.insert(Definition::constraint_key(&name), text.clone()).is_some() {
                    bail!("it already has a constraint {name}; drop that first");
                }
                self.rechecks = true;
                Change::new("ADD CONSTRAINT").parameter("name", name).parameter("expr", text)
            }
            Alteration::DropConstraint { name, if_exists } => {
                if self.properties.remove(&Definition::constraint_key(&name)).is_none() && !if_exists {
                    bail!("it has no constraint {name}; SHOW CREATE TABLE lists them");
                }
                Change::new("DROP CONSTRAINT").parameter("name", name)
            }
        })
    }

    /// Takes a column out from among its siblings, and hands all three to `then`.
    fn take_column<T>(
        &mut self,
        path: &[String],
        then: impl FnOnce(&mut Vec<StructField>, StructField, usize) -> Result<T>,
    ) -> Result<T> {
        let (parent, name) = path.split_at(path.len() - 1);
        edit_at(&mut self.fields, parent, |siblings| {
            let at = column_position(siblings, &name[0])?;
            let field = siblings.remove(at);
            then(siblings, field, at)
        })
    }

    fn change_column(&mut self, change: ColumnChange) -> Result<Change> {
        let ColumnChange { path, name, typed, is_nullable, comment, position } = change;
        let is_plain_rename = name.is_some() && typed.is_none();
        let (old, new) = self.take_column(&path, |siblings, old, at| {
            let mut new = old.clone();
            // Hive's form repeats the name, perhaps in another case, without meaning to change it.
            new.name = name.filter(|name| is_plain_rename || !same_name(name, &old.name)).unwrap_or(new.name);
            new.nullable = is_nullable.unwrap_or(new.nullable);
            typed.into_iter().for_each(|typed| schema::set_type(&mut new, typed));
            comment.into_iter().for_each(|comment| schema::set_comment(&mut new, &comment));
            insert_field(siblings, new.clone(), position.as_ref(), |_| at).map(|()| (old, new))
        })?;
        self.rewrites |= new.data_type != old.data_type;
        self.rechecks |=
            (old.nullable && !new.nullable) || schema::max_length(&new) != schema::max_length(&old);
        if new.name != old.name {
            self.follow(&path, Some(&new.name))?;
        }
        Ok(Change::new(if is_plain_rename { "RENAME COLUMN" } else { "CHANGE COLUMN" })
            .parameter("column", path.join(".")))
    }

    /// Renames or drops a column wherever the layout and the properties name it.
    fn follow(&mut self, path: &[String], renamed: Option<&str>) -> Result<()> {
        self.rewrites = true;
        self.moves.push((path.to_vec(), renamed.map(str::to_owned)));
        let [old] = path else { return Ok(()) };
        let layout = &mut self.layout;
        for name in layout
            .grain
            .iter_mut()
            .map(|grain| &mut grain.column)
            .chain(&mut layout.partition_columns)
            .filter(|name| same_name(name, old))
        {
            let Some(renamed) = renamed else {
                bail!("it is partitioned by {name}; give it another layout first, with OPTIMIZE")
            };
            renamed.clone_into(name);
        }
        let follow = |name: &str| {
            if same_name(name, old) { renamed.map(str::to_owned) } else { Some(name.to_owned()) }
        };
        layout.clustered_by = layout.clustered_by.iter().filter_map(|name| follow(name)).collect();
        if let Some(list) = self.properties.get_mut(Definition::INDEX_COLUMNS) {
            *list = Definition::split_columns(list).filter_map(follow).collect::<Vec<_>>().join(",");
        }
        // A key with a column fewer would be another key, so a dropped one stays, to be refused.
        for key in [Definition::KEY, Definition::ORDER] {
            if let Some(list) = self.properties.get_mut(key) {
                let names = Definition::split_columns(list).map(|name| follow(name).unwrap_or(name.into()));
                *list = names.collect::<Vec<_>>().join(",");
            }
        }
        if let Some(json) = self.properties.get_mut(Definition::METRICS) {
            let metrics: Properties = serde_json::from_str(json)?;
            *json = serde_json::to_string(
                &metrics
                    .into_iter()
                    .filter_map(|(name, kind)| Some((follow(&name)?, kind)))
                    .collect::<Properties>(),
            )?;
        }
        Ok(())
    }
}

fn insert_field(
    siblings: &mut Vec<StructField>,
    field: StructField,
    position: Option<&Position>,
    default: impl FnOnce(&[StructField]) -> usize,
) -> Result<()> {
    if column_position(siblings, &field.name).is_ok() {
        bail!("it already has a column {}", field.name);
    }
    let at = match position {
        None => default(siblings),
        Some(Position::First) => 0,
        Some(Position::After(name)) => column_position(siblings, name)? + 1,
    };
    siblings.insert(at, field);
    Ok(())
}
