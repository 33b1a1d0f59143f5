//! `SHOW TIMELINE`: a table's rows over time, as bars.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::catalog::system::SegmentInfo;
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::TableRef;
use crate::time::{Granularity, Interval};

/// More chunks than this, a year of days, are grouped into at most [`MAX_GROUPS`] periods.
const MAX_CHUNKS: usize = 366;
const MAX_GROUPS: usize = 100;
const PERIODS: [&str; 9] = ["PT1M", "PT1H", "PT6H", "P1D", "P1W", "P1M", "P1Y", "P10Y", "P200Y"];
const BAR_WIDTH: u64 = 20;

#[derive(Default)]
struct Line {
    chunks: BTreeSet<Interval>,
    used: u64,
    unused: u64,
}

pub async fn run(context: &Context, table: &TableRef) -> Result<Output> {
    let segments = SegmentInfo::of_table(&context.snapshot(table).await?).await?;
    let mut lines = group(&segments, |chunk| chunk);
    if lines.len() > MAX_CHUNKS {
        for period in PERIODS {
            let period = Granularity::new(period.parse()?, None, None)?;
            lines =
                group(&segments, |chunk| if chunk == Interval::ALL { chunk } else { period.widen(chunk) });
            if lines.len() <= MAX_GROUPS {
                break;
            }
        }
    }
    let longest = lines.iter().map(|(_, line)| line.used + line.unused).max().unwrap_or(0).max(1);
    let bar = |block: &str, rows: u64| {
        block.repeat(((rows * BAR_WIDTH + longest / 2) / longest).max(rows.min(1)) as usize)
    };
    Listing::of(&lines)
        .text("interval", |(interval, _)| interval.brief())
        .number("chunks", |(_, line)| line.chunks.len() as i64)
        .number("used", |(_, line)| line.used as i64)
        .number("unused", |(_, line)| line.unused as i64)
        .text("rows", |(_, line)| bar("█", line.used) + &bar("░", line.unused))
        .output()
}

fn group(segments: &[SegmentInfo], widen: impl Fn(Interval) -> Interval) -> Vec<(Interval, Line)> {
    let mut lines = BTreeMap::<Interval, Line>::new();
    for info in segments {
        let line = lines.entry(widen(info.segment.id.interval)).or_default();
        line.chunks.insert(info.segment.id.interval);
        *(if info.unused_reason.is_some() { &mut line.unused } else { &mut line.used }) += info.rows;
    }
    lines.into_iter().collect()
}
