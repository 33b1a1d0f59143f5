//! `\chart`: the last result as bars or lines, on the terminal or in an SVG file.
//!
//! [`request`] reads the arguments, [`roles`] decides what each column is for, and [`series`] splits the
//! rows. [`bars`] and [`lines`] reduce them to what can be drawn, and [`text`] or [`svg`] draws that.
//! The result is read several times and never held, so it may be of any size.

mod bars;
mod lines;
mod request;
mod roles;
mod series;
mod svg;
mod text;

use std::io::Write;

use self::bars::Bars;
use self::lines::Lines;
use self::request::{Kind, Request};
use self::roles::Roles;
use self::series::SeriesSet;
use self::text::TextChart;
use super::{Destination, LastResult, Screen};
use crate::error::{Context, Result};
use crate::render::grouped;
use crate::shell::say;

/// More than this could not be told apart.
const MAX_SERIES: usize = 12;

pub fn draw(result: &LastResult, arguments: &str, out: &mut Destination) -> Result<()> {
    let request = Request::parse(arguments, result.schema.fields())?;
    let roles = Roles::choose(&request, result)?;
    let series = SeriesSet::find(result, &roles)?;
    let mut left_out = Vec::new();
    if series.left_out > 0 {
        left_out.push(format!("{} series with smaller values", grouped(series.left_out as u64)));
    }
    let figure = match roles.kind {
        Kind::Bar => Figure::Bars(Bars::gather(&series)?),
        Kind::Line => Figure::Lines(Lines::measure(&series)?),
    };
    if let Figure::Bars(Bars { rows_left_out: rows @ 1.., .. }) = figure {
        left_out.push(format!("{} more rows", grouped(rows as u64)));
    }
    let note = (!left_out.is_empty()).then(|| format!("Left out: {}.", left_out.join(", ")));

    if let Some(path) = &request.file {
        let image = svg::draw(&figure, &series, note.as_deref())?;
        std::fs::write(path, image).context(|| format!("cannot write the chart to {path}"))?;
        say(format!("Saved the chart as {path}. {}", note.unwrap_or_default()).trim_end());
        return Ok(());
    }
    let chart = TextChart { series: &series, width: Screen::get().width, has_colour: out.is_terminal };
    for line in chart.draw(&figure)?.into_iter().chain(note) {
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

enum Figure {
    Bars(Bars),
    Lines(Lines),
}
