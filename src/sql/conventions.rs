//! The settings that change what a query means.

use std::sync::Arc;

/// The default is what a stored view or a constraint means, whatever the session has set.
#[derive(Clone, Debug)]
pub struct Conventions {
    /// The zone on whose clocks instants are read and shown. `None` is UTC.
    pub zone: Option<Arc<str>>,
    /// Whether `7 / 2` is 3.
    pub divides_whole_numbers: bool,
    /// Whether to warn when such a division drops a fraction.
    pub warns_of_fractions: bool,
    /// Whether the query runs in this process alone, so that its functions can warn as they go.
    pub can_warn: bool,
}

impl Default for Conventions {
    fn default() -> Self {
        Self { zone: None, divides_whole_numbers: true, warns_of_fractions: false, can_warn: false }
    }
}
