//! The path of a data file, in both of its spellings.
//!
//! The log holds paths as URIs, and writers differ on what they escape: Spark leaves `ø` as it is,
//! and delta-rs writes `%C3%B8`. Log replay compares paths without decoding them, so a `remove`
//! cancels an `add` only if it repeats the spelling byte for byte.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What lakesh escapes in the path of a new file, besides all that is not ASCII. delta-rs does the same.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'*')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The `path` of a file action. Two are equal only if the log spells them alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LogPath {
    encoded: String,
    /// `None` if the path has no escape.
    decoded: Option<String>,
}

impl LogPath {
    /// A path as a log or a manifest spells it.
    pub fn from_log(encoded: String) -> Self {
        let has_escape = encoded.contains('%');
        let decoded = has_escape.then(|| percent_decode_str(&encoded).decode_utf8_lossy().into_owned());
        Self { encoded, decoded }
    }

    /// The path of a file that no log names yet, from its name in storage.
    pub fn of_new_file(name: &str) -> Self {
        Self::from_log(utf8_percent_encode(name, ESCAPED).to_string())
    }

    /// The file's name in storage.
    pub fn decoded(&self) -> &str {
        self.decoded.as_deref().unwrap_or(&self.encoded)
    }
}

impl Serialize for LogPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.encoded)
    }
}

impl<'de> Deserialize<'de> for LogPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from_log)
    }
}
