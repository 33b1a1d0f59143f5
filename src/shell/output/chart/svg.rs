//! Draws a chart as SVG, with plotters, which escapes each text that it writes.

use std::fmt::Display;
use std::ops::Range;

use chrono::{DateTime, Utc};
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use unicode_width::UnicodeWidthStr;

use super::bars::Bars;
use super::lines::{Lines, Slice};
use super::series::SeriesSet;
use super::{Figure, MAX_SERIES};
use crate::error::{Error, Result, bail, invalid};
use crate::shell::output::cut;

/// Sizes are in pixels.
const PLOT_WIDTH: u32 = 900;
const LINES_HEIGHT: u32 = 480;
const BAR_HEIGHT: u32 = 22;
const LEGEND_ROW_HEIGHT: u32 = 22;
const TITLE_HEIGHT: u32 = 44;
const AXIS_HEIGHT: u32 = 50;
const NOTE_HEIGHT: u32 = 24;
const MARGIN: u32 = 16;
/// About that of a character in [`FONT`].
const CHARACTER_WIDTH: u32 = 8;

const FONT: (&str, u32) = ("sans-serif", 16);
const TITLE_FONT: (&str, u32) = ("sans-serif", 22);
const MAX_LABEL_CHARACTERS: usize = 48;
/// A line with more points has no dot on each.
const MAX_DOTS: usize = 60;
const DAY_MICROS: f64 = 86_400e6;

/// Okabe and Ito's colours, which colour-blind readers can tell apart, and five more.
const COLOURS: [RGBColor; MAX_SERIES] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(136, 34, 85),
    RGBColor(153, 153, 51),
    RGBColor(51, 34, 136),
    RGBColor(140, 140, 140),
    RGBColor(140, 86, 75),
];
const GRID: RGBColor = RGBColor(225, 225, 225);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(figure: &Figure, series: &SeriesSet<'_>, note: Option<&str>) -> Result<String> {
    let names: Vec<String> =
        series.names.iter().filter(|_| series.has_legend()).map(|name| label(name)).collect();
    let legend_width = if names.is_empty() { 0 } else { width_of(&names) + 3 * MARGIN };
    let plot_height = match figure {
        Figure::Bars(bars) => (bars.all().count() as u32 + 1) * BAR_HEIGHT * 5 / 4 + AXIS_HEIGHT + 2 * MARGIN,
        Figure::Lines(_) => LINES_HEIGHT,
    };
    let plot_height = plot_height.max(names.len() as u32 * LEGEND_ROW_HEIGHT + MARGIN);
    let size = (PLOT_WIDTH + legend_width, TITLE_HEIGHT + plot_height + NOTE_HEIGHT);

    let mut image = String::new();
    let root = SVGBackend::with_string(&mut image, size).into_drawing_area();
    root.fill(&WHITE).map_err(failed)?;
    let title = series.title();
    root.draw(&Text::new(cut(&title, 90), (MARGIN as i32, MARGIN as i32), TITLE_FONT)).map_err(failed)?;
    let (body, foot) = root.margin(TITLE_HEIGHT, 0, 0, 0).split_vertically(plot_height);
    let (plot, legend) = body.split_horizontally(PLOT_WIDTH);
    match figure {
        Figure::Bars(bars) => draw_bars(&plot, bars)?,
        Figure::Lines(lines) => draw_lines(&plot, lines, series)?,
    }
    for (at, name) in names.into_iter().enumerate() {
        let y = (MARGIN + at as u32 * LEGEND_ROW_HEIGHT) as i32;
        legend.draw(&Rectangle::new([(0, y), (14, y + 12)], COLOURS[at].filled())).map_err(failed)?;
        legend.draw(&Text::new(name, (22, y), FONT)).map_err(failed)?;
    }
    if let Some(note) = note {
        foot.draw(&Text::new(note, (MARGIN as i32, 0), FONT)).map_err(failed)?;
    }
    root.present().map_err(failed)?;
    drop((root, body, foot, plot, legend));
    // XML has no way to write these two. Control characters are spelt out already.
    Ok(image.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

fn draw_bars(area: &Area<'_>, bars: &Bars) -> Result<()> {
    let labels: Vec<String> = bars.groups.iter().map(|group| label(&group.label)).collect();
    let values: Vec<String> = bars.all().map(|bar| label(&bar.text)).collect();
    // A bar takes one unit, and a quarter of one parts the groups. The first is at the top.
    let gap = 0.25;
    let height = values.len() as f64 + (labels.len() + 1) as f64 * gap;
    let left = width_of(&labels) + 2 * MARGIN;
    let mut chart = ChartBuilder::on(area)
        .margin(MARGIN)
        .margin_left(left)
        .margin_right(width_of(&values) + 2 * MARGIN)
        .x_label_area_size(AXIS_HEIGHT / 2)
        .build_cartesian_2d(drawable(bars.low, bars.high)?, 0.0..height)
        .map_err(failed)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh()
        .max_light_lines(1)
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style(FONT);
    mesh.x_labels(6).x_label_formatter(&tick).draw().map_err(failed)?;

    let (_, corner) = area.get_base_pixel();
    let anchored = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
    let mut top = height - gap;
    for (group, name) in bars.groups.iter().zip(labels) {
        let (_, middle) = chart.backend_coord(&(0.0, top - group.bars.len() as f64 / 2.0));
        let place = ((left - MARGIN / 2) as i32, middle - corner);
        area.draw(&Text::new(name, place, anchored(HPos::Right))).map_err(failed)?;
        for bar in &group.bars {
            let shape = Rectangle::new([(0.0, top), (bar.length, top - 0.95)], COLOURS[bar.series].filled());
            let end = EmptyElement::at((bar.length.max(0.0), top - 0.5));
            let value = end + Text::new(label(&bar.text), (6, 0), anchored(HPos::Left));
            chart.plotting_area().draw(&shape).map_err(failed)?;
            chart.plotting_area().draw(&value).map_err(failed)?;
            top -= 1.0;
        }
        top -= gap;
    }
    Ok(())
}

fn draw_lines(area: &Area<'_>, lines: &Lines, series: &SeriesSet<'_>) -> Result<()> {
    if !series.is_over_time() {
        return draw_lines_along(area, lines, series, drawable(lines.x.low, lines.x.high)?, |x| x, &tick);
    }
    let padding = if lines.x.low == lines.x.high { DAY_MICROS } else { 0.0 };
    let time = |micros: f64| DateTime::<Utc>::from_timestamp_micros(micros as i64);
    // plotters steps beyond the last time as it looks for ticks.
    let is_in_calendar = |micros: f64| time(micros * 4.0).is_some();
    if !is_in_calendar(lines.x.low) || !is_in_calendar(lines.x.high) {
        bail!("the last result has a time that is too far from today to draw; filter it out");
    }
    let time = |micros: f64| time(micros).unwrap_or_default();
    let pattern = match (lines.x.high - lines.x.low + 2.0 * padding) / DAY_MICROS {
        6.0.. => "%Y-%m-%d",
        0.005.. => "%Y-%m-%d %H:%M",
        _ => "%H:%M:%S%.f",
    };
    let range = time(lines.x.low - padding)..time(lines.x.high + padding);
    draw_lines_along(area, lines, series, range, time, &|time| time.format(pattern).to_string())
}

fn draw_lines_along<X>(
    area: &Area<'_>,
    lines: &Lines,
    series: &SeriesSet<'_>,
    range: X,
    to_x: impl Fn(f64) -> X::Value,
    x_tick: &dyn Fn(&X::Value) -> String,
) -> Result<()>
where
    X: AsRangedCoord<Value: Clone + 'static>,
    X::CoordDescType: ValueFormatter<X::Value>,
{
    let y = drawable(lines.y.low, lines.y.high)?;
    let padding = (y.end - y.start) / 25.0;
    let widest_ticks = [tick(&y.start.round()), tick(&y.end.round()), "0.0001".into()];
    let mut chart = ChartBuilder::on(area)
        .margin(MARGIN)
        .margin_right(4 * MARGIN)
        .x_label_area_size(AXIS_HEIGHT)
        .y_label_area_size(width_of(&widest_ticks) + MARGIN)
        .build_cartesian_2d(range, y.start - padding..y.end + padding)
        .map_err(failed)?;
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(1).light_line_style(TRANSPARENT).bold_line_style(GRID).label_style(FONT);
    mesh.x_desc(label(&series.column_names(&[series.roles.label])));
    mesh.x_labels(6).x_label_formatter(x_tick).y_label_formatter(&tick).draw().map_err(failed)?;

    for (slices, colour) in lines.slices(series, PLOT_WIDTH as usize)?.into_iter().zip(COLOURS) {
        let ends = |Slice { lowest, highest }| {
            if lowest.0 <= highest.0 { [lowest, highest] } else { [highest, lowest] }
        };
        let mut points: Vec<(f64, f64)> = slices.into_iter().flatten().flat_map(ends).collect();
        points.dedup();
        let dot_radius = if points.len() <= MAX_DOTS { 3 } else { 0 };
        let points = points.into_iter().map(|(x, y)| (to_x(x), y));
        let line = LineSeries::new(points, colour.filled().stroke_width(2)).point_size(dot_radius);
        chart.draw_series(line).map_err(failed)?;
    }
    Ok(())
}

/// A range in which plotters can find ticks: it would search an empty or endless one for ever.
fn drawable(low: f64, high: f64) -> Result<Range<f64>> {
    let size = low.abs().max(high.abs());
    if size > 1e300 {
        bail!("the last result has a number that is too large to draw; filter it out");
    }
    let least_span = (size * 1e-9).max(1e-12);
    let padding = if high - low < least_span { (size / 10.0).max(1.0) } else { 0.0 };
    Ok(low - padding..high + padding)
}

/// A tick's number, without the noise that arithmetic leaves in its last digits.
fn tick(number: &f64) -> String {
    let rounded: f64 = format!("{number:.11e}").parse().unwrap_or(*number);
    let is_plain = rounded == 0.0 || (1e-4..1e12).contains(&rounded.abs());
    if is_plain { (rounded + 0.0).to_string() } else { format!("{rounded:e}") }
}

fn label(text: &str) -> String {
    cut(text, MAX_LABEL_CHARACTERS).into_owned()
}

fn width_of(texts: &[String]) -> u32 {
    texts.iter().map(|text| text.width() as u32).max().unwrap_or(0) * CHARACTER_WIDTH
}

fn failed(cause: impl Display) -> Error {
    invalid!("cannot draw the chart: {cause}")
}
