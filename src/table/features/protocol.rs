//! The `protocol` action. A table gets the lowest protocol that serves it, so that old readers can open it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{mapping, widening};

/// The features that came before feature lists, each with the writer version that implies it.
const LEGACY: &[(&str, i32)] = &[
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    (mapping::FEATURE, 5),
    ("identityColumns", 6),
];

/// Those of the features that lakesh adds which readers must know too.
const FOR_READERS: &[&str] =
    &[mapping::FEATURE, "deletionVectors", "timestampNtz", widening::FEATURE, "variantType"];

pub fn is_legacy(feature: &str) -> bool {
    LEGACY.iter().any(|(name, _)| *name == feature)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader_features: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer_features: Option<BTreeSet<String>>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }
}

impl Protocol {
    pub fn features(&self) -> BTreeSet<String> {
        let is_implied = |(name, since): &&(&str, i32)| {
            *since <= self.min_writer_version && (*name != mapping::FEATURE || self.min_reader_version > 1)
        };
        let implied = || LEGACY.iter().filter(is_implied).map(|(name, _)| name.to_string()).collect();
        self.writer_features.clone().unwrap_or_else(implied)
    }

    /// A feature's preview counts as the feature.
    pub fn supports(&self, feature: &str) -> bool {
        self.features().iter().any(|name| name.trim_end_matches("-preview") == feature)
    }

    /// Raises the protocol as far as a feature needs. It is never lowered.
    pub fn with(mut self, feature: &str) -> Self {
        if self.supports(feature) {
            return self;
        }
        // Writer version 6 would also promise column mapping, which needs more of readers.
        let legacy = LEGACY.iter().find(|(name, since)| *name == feature && *since < 6);
        if let (Some((_, since)), None) = (legacy, &self.writer_features) {
            self.min_writer_version = self.min_writer_version.max(*since);
            if feature == mapping::FEATURE {
                self.min_reader_version = 2;
            }
            return self;
        }
        if FOR_READERS.contains(&feature) {
            let implied = self.supports(mapping::FEATURE).then(|| mapping::FEATURE.to_owned());
            self.reader_features.get_or_insert_with(|| implied.into_iter().collect()).insert(feature.into());
        }
        let mut writer_features = self.features();
        writer_features.insert(feature.into());
        Self {
            min_reader_version: if self.reader_features.is_some() { 3 } else { self.min_reader_version },
            min_writer_version: 7,
            reader_features: self.reader_features,
            writer_features: Some(writer_features),
        }
    }
}
