//! Makes the clean copy of a commit, a checkpoint or a manifest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::substitutes::Substitutes;
use super::survey::Survey;
use crate::error::Result;
use crate::table::log::{self, Action, Cdc, Commit, Remove};
use crate::table::manifest::{self, Manifest, ManifestId};
use crate::table::segment::{FileKey, file_key};
use crate::table::{Add, Segment, Unused};

/// What a recorded condition gives way to.
const REMOVED: &str = "(removed by ERASE)";

/// The parameters of an operation that hold a condition have one of these in their names.
const CONDITION_NAMES: [&str; 3] = ["predicate", "replacewhere", "replaceon"];

/// The fields of `commitInfo` that tools fill in themselves. Any other may hold a user's note.
const STANDARD_FIELDS: [&str; 7] = [
    "operation",
    "operationParameters",
    "operationMetrics",
    "isolationLevel",
    "engineInfo",
    "clientVersion",
    "txnId",
];

pub struct Rewriter<'a> {
    pub survey: &'a Survey,
    pub substitutes: &'a Substitutes,
    /// The clean copy of each manifest, by its path.
    pub manifests: &'a HashMap<String, ManifestId>,
    /// Whether every recorded condition goes, and not just one that `is_suspect`.
    pub clears_conditions: bool,
    pub is_suspect: &'a (dyn Fn(&str) -> bool + Sync),
}

/// An action of a clean copy. One that has not changed keeps its text, with any fields that lakesh does not know.
struct Line<'a> {
    action: Action,
    original: Option<&'a RawValue>,
}

impl Rewriter<'_> {
    /// `None` if the commit is clean already.
    pub fn commit(&self, commit: &Commit) -> Result<Option<Bytes>> {
        let changes: Vec<Option<Vec<Action>>> =
            commit.actions.iter().map(|action| self.action(action)).collect();
        if changes.iter().all(Option::is_none) {
            return Ok(None);
        }
        let texts = serde_json::Deserializer::from_slice(&commit.bytes).into_iter::<&RawValue>();
        let mut lines = Vec::new();
        for ((action, change), text) in commit.actions.iter().zip(changes).zip(texts) {
            match change {
                Some(actions) => {
                    lines.extend(actions.into_iter().map(|action| Line { action, original: None }))
                }
                None => lines.push(Line { action: action.clone(), original: Some(text?) }),
            }
        }
        drop_cancelled_tombstones(&mut lines);
        // All that it changed were erased rows. With no file of changes left, readers would take its
        // copied rows for deletions and insertions.
        if commit.feed_files().next().is_some() && lines.iter().all(|line| line.action.cdc.is_none()) {
            lines.iter_mut().for_each(Line::change_no_data);
        }
        describe(&mut lines, commit);

        let mut bytes = Vec::new();
        for line in &lines {
            match line.original {
                Some(text) => bytes.extend(text.get().as_bytes()),
                None => serde_json::to_writer(&mut bytes, &line.action)?,
            }
            bytes.push(b'\n');
        }
        Ok(Some(bytes.into()))
    }

    /// The actions of a checkpoint, and whether any has changed.
    pub fn state(&self, state: &[Action]) -> (Vec<Action>, bool) {
        let mut lines = Vec::new();
        let mut has_changed = false;
        for action in state {
            let change = self.action(action);
            has_changed |= change.is_some();
            let actions = change.unwrap_or_else(|| vec![action.clone()]);
            lines.extend(actions.into_iter().map(|action| Line { action, original: None }));
        }
        drop_cancelled_tombstones(&mut lines);
        (lines.into_iter().map(|line| line.action).collect(), has_changed)
    }

    /// `None` if the manifest is clean already. An unused segment whose file is gone is left out.
    pub fn manifest(&self, manifest: &Manifest) -> Option<Manifest> {
        let survey = self.survey;
        let is_searchable =
            |path: &str| survey.position_of(path).is_some_and(|file| survey.files[file].is_searchable());
        let mut has_changed = !manifest.doomed.is_empty();
        let mut clean = Manifest {
            compacted: manifest.compacted.clone(),
            removals: manifest.removals.clone(),
            ..Manifest::default()
        };
        for unused in &manifest.unused {
            let Some(files) = self.substitutes.of(&unused.segment.add) else {
                clean.unused.push(unused.clone());
                continue;
            };
            has_changed = true;
            let stand_in = |add: &Add| Unused { segment: Arc::new(Segment::of_file(add.clone())), ..*unused };
            clean.unused.extend(files.iter().filter(|_| is_searchable(unused.segment.path())).map(stand_in));
        }
        for (path, seen) in &manifest.compacted.segments {
            let substitutes = survey.position_of(path).and_then(|file| self.substitutes.of_file(file));
            if substitutes.is_some() || survey.position_of(path).is_none() {
                has_changed = true;
                clean.compacted.segments.remove(path);
                let paths = substitutes.unwrap_or_default().iter().map(|add| add.path.decoded().to_owned());
                clean.compacted.segments.extend(paths.map(|path| (path, *seen)));
            }
        }
        has_changed.then_some(clean)
    }

    /// What takes the place of an action, or `None` if it stays.
    fn action(&self, action: &Action) -> Option<Vec<Action>> {
        let each_substitute = |original: &Add, make: &dyn Fn(Add) -> Action| {
            Some(self.substitutes.of(original)?.iter().cloned().map(make).collect())
        };
        match action {
            Action { add: Some(old), .. } => {
                each_substitute(old, &|add| Action::of_add(Add { data_change: old.data_change, ..add }))
            }
            Action { remove: Some(old), .. } => each_substitute(&old.as_add(), &|add| {
                let remove = Remove::of(add, old.data_change, old.deletion_timestamp);
                Action::of_remove(if old.size.is_some() { remove } else { remove.without_size() })
            }),
            Action { cdc: Some(old), .. } => each_substitute(&old.as_add(), &|add| Action {
                cdc: Some(Box::new(Cdc::of(add))),
                ..Action::default()
            }),
            Action { meta_data: Some(metadata), .. } => {
                let copy = self.manifests.get(metadata.configuration.get(manifest::PROPERTY)?)?;
                let mut metadata = metadata.clone();
                metadata.configuration.insert(manifest::PROPERTY.into(), copy.path());
                Some(vec![Action::of_metadata(*metadata)])
            }
            Action { txn: Some(txn), .. } => {
                Some(vec![self.manifests.get(&ManifestId::named_by(txn)?.path())?.action()])
            }
            Action { commit_info: Some(info), .. } => {
                Some(vec![Action { commit_info: Some(self.commit_info(info)?), ..Action::default() }])
            }
            _ => None,
        }
    }

    /// `None` if it records nothing that must go.
    pub fn commit_info(&self, info: &Value) -> Option<Value> {
        let is_suspect = |value: &Value| match value.as_str() {
            Some(text) => (self.is_suspect)(text),
            None => (self.is_suspect)(&value.to_string()),
        };
        let mut clean = info.clone();
        let parameters = clean.get_mut("operationParameters").and_then(Value::as_object_mut);
        for (name, value) in parameters.into_iter().flatten() {
            let is_condition = CONDITION_NAMES.iter().any(|word| name.to_lowercase().contains(word));
            if is_condition && *value != "[]" && (self.clears_conditions || is_suspect(value)) {
                *value = REMOVED.into();
            }
        }
        for (name, note) in clean.as_object_mut().into_iter().flatten() {
            if !STANDARD_FIELDS.contains(&name.as_str()) {
                self.clear_suspect_texts(note);
            }
        }
        (clean != *info).then_some(clean)
    }

    fn clear_suspect_texts(&self, note: &mut Value) {
        match note {
            Value::String(text) if (self.is_suspect)(text) => *note = REMOVED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.clear_suspect_texts(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.clear_suspect_texts(field)),
            _ => {}
        }
    }
}

impl Line<'_> {
    fn change_no_data(&mut self) {
        if let Some(add) = &mut self.action.add {
            add.data_change = false;
            self.original = None;
        }
        if let Some(remove) = &mut self.action.remove {
            remove.data_change = false;
            self.original = None;
        }
    }
}

/// Two deletion vectors of a file become the same if they differed only in erased rows. The log may
/// not both add and remove one file, so the tombstone goes, and the add changes nothing.
fn drop_cancelled_tombstones(lines: &mut Vec<Line<'_>>) {
    let added =
        |line: &Line<'_>| line.action.add.as_ref().map(|add| file_key(&add.path, &add.deletion_vector));
    let removed = |line: &Line<'_>| {
        line.action.remove.as_ref().map(|remove| file_key(&remove.path, &remove.deletion_vector))
    };
    let all_added: HashSet<FileKey> = lines.iter().filter_map(added).collect();
    let cancelled: HashSet<FileKey> =
        lines.iter().filter_map(removed).filter(|key| all_added.contains(key)).collect();
    lines.retain(|line| !removed(line).is_some_and(|key| cancelled.contains(&key)));
    for line in lines.iter_mut().filter(|line| added(line).is_some_and(|key| cancelled.contains(&key))) {
        line.change_no_data();
    }
}

/// Corrects the copy's count of lines, and records a time that only the commit's file told.
fn describe(lines: &mut Vec<Line<'_>>, commit: &Commit) {
    if lines.iter().all(|line| line.action.commit_info.is_none()) {
        lines.insert(
            0,
            Line { action: Action { commit_info: Some(json!({})), ..Action::default() }, original: None },
        );
    }
    let count = lines.len();
    for line in lines {
        let Some(info) = line.action.commit_info.as_mut().and_then(Value::as_object_mut) else { continue };
        info.entry("timestamp").or_insert(commit.timestamp.millis().into());
        info.entry(log::ACTION_COUNT).and_modify(|announced| *announced = count.into());
        line.original = None;
    }
}
