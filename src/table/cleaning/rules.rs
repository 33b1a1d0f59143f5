//! Druid's retention rules. The first that matches a segment's chunk decides.

use serde::Deserialize;
use serde_json::Value;

use crate::error::{Context, Result, bail, did_you_mean, invalid};
use crate::time::{Instant, Interval, Period};

const TYPES: &[&str] = &[
    "loadForever",
    "dropForever",
    "loadByInterval",
    "dropByInterval",
    "loadByPeriod",
    "dropByPeriod",
    "dropBeforeByPeriod",
];

#[derive(Debug)]
pub struct Rule {
    pub drops: bool,
    /// Its number and type, for messages.
    pub name: String,
    span: Span,
}

#[derive(Debug)]
enum Span {
    Fixed(Interval),
    Recent { period: Period, includes_future: bool },
    Before(Period),
}

/// Other keys, such as `tieredReplicants`, concern a cluster.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    #[serde(rename = "type")]
    kind: String,
    interval: Option<String>,
    period: Option<String>,
    include_future: Option<bool>,
}

pub fn parse(json: &str) -> Result<Vec<Rule>> {
    let list: Vec<Value> = serde_json::from_str(json).map_err(|cause| {
        invalid!(
            r#"it must be a JSON list such as [{{"type": "dropBeforeByPeriod", "period": "P30D"}}] ({cause})"#
        )
    })?;
    (1..)
        .zip(list)
        .map(|(number, rule)| Rule::new(number, rule).context(|| format!("rule {number}")))
        .collect()
}

impl Rule {
    fn new(number: usize, json: Value) -> Result<Self> {
        let Written { kind, interval, period, include_future } = serde_json::from_value(json)?;
        let period = || period.as_deref().ok_or_else(|| invalid!("{kind} needs a period"))?.parse();
        let span = match kind.as_str() {
            "loadForever" | "dropForever" => Span::Fixed(Interval::ALL),
            "loadByInterval" | "dropByInterval" => {
                Span::Fixed(interval.ok_or_else(|| invalid!("{kind} needs an interval"))?.parse()?)
            }
            "loadByPeriod" | "dropByPeriod" => {
                Span::Recent { period: period()?, includes_future: include_future.unwrap_or(true) }
            }
            "dropBeforeByPeriod" => Span::Before(period()?),
            _ => bail!("the type {kind} is none of {}{}", TYPES.join(", "), did_you_mean(&kind, TYPES)),
        };
        Ok(Self { drops: kind.starts_with("drop"), name: format!("rule {number}, {kind}"), span })
    }

    /// A load rule takes a chunk that overlaps its span, and a drop rule only one wholly inside.
    pub fn matches(&self, chunk: Interval, now: Instant) -> bool {
        self.span(now).is_some_and(|span| if self.drops { span.covers(chunk) } else { span.overlaps(chunk) })
    }

    /// The times that it speaks of, if any.
    pub fn span(&self, now: Instant) -> Option<Interval> {
        let ago = |period: Period| period.shift(now, -1, None).unwrap_or(Instant::MIN);
        match self.span {
            Span::Fixed(interval) => Some(interval),
            Span::Recent { period, includes_future } => {
                Interval::new(ago(period), if includes_future { Instant::MAX } else { now })
            }
            Span::Before(period) => Interval::new(Instant::MIN, ago(period)),
        }
    }
}
