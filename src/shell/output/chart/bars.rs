//! The bars of a chart, grouped by their labels.

use super::series::SeriesSet;
use crate::error::Result;

const MAX_BARS: usize = 100;

pub struct Bars {
    pub groups: Vec<Group>,
    /// The least and the greatest value, with zero between them.
    pub low: f64,
    pub high: f64,
    pub rows_left_out: usize,
}

pub struct Group {
    pub label: String,
    /// In the order of the legend.
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub series: usize,
    pub text: String,
    /// Zero for a NULL, or a number that is not finite.
    pub length: f64,
}

impl Bars {
    pub fn gather(series: &SeriesSet<'_>) -> Result<Self> {
        let mut chart = Self { groups: Vec::new(), low: 0.0, high: 0.0, rows_left_out: 0 };
        let max_groups = MAX_BARS / series.names.len().max(1);
        let is_long = !series.roles.keys.is_empty();
        let mut count = 0;
        let mut last_drawn_row = None;
        let mut last_left_out_row = None;
        series.for_each_point(|point| {
            let row = Some(point.row_number);
            // In a wide result each row is a group, even if its label repeats.
            let known = if is_long && count < MAX_BARS {
                let label = point.label.text()?;
                chart.groups.iter().position(|group| group.label == label)
            } else {
                chart.groups.len().checked_sub(1).filter(|_| last_drawn_row == row)
            };
            if count == MAX_BARS || (known.is_none() && chart.groups.len() == max_groups) {
                chart.rows_left_out += usize::from(last_left_out_row != row);
                last_left_out_row = row;
                return Ok(());
            }
            let at = known.unwrap_or(chart.groups.len());
            if known.is_none() {
                chart.groups.push(Group { label: point.label.text()?, bars: Vec::new() });
            }
            let length = point.value.number().unwrap_or(0.0);
            chart.groups[at].bars.push(Bar { series: point.series, text: point.value.text()?, length });
            chart.low = chart.low.min(length);
            chart.high = chart.high.max(length);
            count += 1;
            last_drawn_row = row;
            Ok(())
        })?;
        chart.groups.iter_mut().for_each(|group| group.bars.sort_by_key(|bar| bar.series));
        Ok(chart)
    }

    pub fn all(&self) -> impl Iterator<Item = &Bar> {
        self.groups.iter().flat_map(|group| &group.bars)
    }
}
