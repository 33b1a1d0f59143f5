//! Puts into words what a statement is about to delete for good.

use std::sync::Arc;

use indicatif::HumanBytes;

use crate::engine::session::Context;
use crate::error::{Result, counted};
use crate::render::grouped;
use crate::table::{Segment, Snapshot};

const MAX_LISTED: usize = 10;

/// `3 segments of t (1,200 rows, 2.10 MiB)`.
pub fn amount(base: &Snapshot, segments: &[&Segment]) -> String {
    let rows: Option<u64> = segments.iter().map(|segment| segment.rows()).sum();
    let rows = rows.map(|rows| format!("{} row{}, ", grouped(rows), if rows == 1 { "" } else { "s" }));
    let bytes = HumanBytes(segments.iter().map(|segment| segment.size()).sum());
    format!(
        "{} of {} ({}{bytes})",
        counted(segments.len() as u64, "segment"),
        base.table,
        rows.unwrap_or_default()
    )
}

/// The question before a kill, with the first few ids.
pub fn of_kill(base: &Snapshot, segments: &[&Segment]) -> String {
    format!(
        "This kills {}:{}",
        amount(base, segments),
        listed(segments.iter().map(|segment| base.id_of(segment)))
    )
}

/// The first few, each on a line of its own.
pub fn listed(mut lines: impl Iterator<Item = String>) -> String {
    let shown: String = lines.by_ref().take(MAX_LISTED).map(|line| format!("\n  {line}")).collect();
    match lines.count() {
        0 => shown,
        more => format!("{shown}\n  and {more} more"),
    }
}

/// Asks before a kill, if there is anybody to ask.
pub async fn kill(context: &Context, base: &Snapshot, victims: &[Arc<Segment>]) -> Result<()> {
    let victims: Vec<&Segment> = victims.iter().map(Arc::as_ref).collect();
    if victims.is_empty() { Ok(()) } else { context.job.consent.ask(of_kill(base, &victims)).await }
}
