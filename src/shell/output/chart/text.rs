//! Draws a chart in characters. Each series has a symbol of its own, so colour is only a help.

use unicode_width::UnicodeWidthStr;

use super::bars::Bars;
use super::lines::{Axis, Lines, Slice};
use super::series::SeriesSet;
use super::{Figure, MAX_SERIES};
use crate::error::Result;
use crate::shell::output::screen::{Style, cut, fill};

const MARKERS: [&str; MAX_SERIES] = ["●", "○", "▲", "■", "×", "◇", "+", "▽", "□", "◆", "*", "#"];
const FILLS: [&str; MAX_SERIES] = ["█", "░", "▓", "▒", "▚", "═", "#", "▬", "+", "×", "○", "/"];
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// The height of a line chart.
const ROWS: usize = 12;
const MAX_COLUMNS: usize = 120;
/// The least number of columns from one marker of a line to its next.
const MARKER_SPACING: usize = 4;

pub struct TextChart<'a> {
    pub series: &'a SeriesSet<'a>,
    pub width: usize,
    pub has_colour: bool,
}

impl TextChart<'_> {
    pub fn draw(&self, figure: &Figure) -> Result<Vec<String>> {
        let (symbols, body) = match figure {
            Figure::Bars(bars) => (FILLS, self.bars(bars)),
            Figure::Lines(lines) => (MARKERS, self.lines(lines)?),
        };
        let title = cut(&self.series.title(), self.width).into_owned();
        Ok([vec![title], self.legend(symbols), body].concat())
    }

    fn paint(&self, series: usize, text: &str) -> String {
        let is_coloured = self.has_colour && self.series.has_legend() && !text.is_empty();
        if is_coloured { Style::Series(series).paint(text).into_owned() } else { text.to_owned() }
    }

    fn legend(&self, symbols: [&str; MAX_SERIES]) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        let mut used = 0;
        for (at, name) in self.series.names.iter().enumerate().filter(|_| self.series.has_legend()) {
            let name = cut(name, self.width.saturating_sub(2));
            let entry = format!("{} {name}   ", self.paint(at, symbols[at]));
            match lines.last_mut().filter(|_| used + name.width() + 2 <= self.width) {
                Some(line) => *line += &entry,
                None => {
                    lines.push(entry);
                    used = 0;
                }
            }
            used += name.width() + 5;
        }
        lines
    }

    fn bars(&self, chart: &Bars) -> Vec<String> {
        let widest_label = chart.groups.iter().map(|group| group.label.width()).max().unwrap_or(0);
        let label_width = widest_label.min(self.width / 3);
        let value_width = chart.all().map(|bar| bar.text.width()).max().unwrap_or(0);
        let room = self.width.saturating_sub(label_width + value_width + 4);
        let cells = |number: f64| number / (chart.high - chart.low) * room as f64;
        let zero = cells(-chart.low).round() as usize;
        let mut lines = Vec::new();
        for group in &chart.groups {
            for (at, bar) in group.bars.iter().enumerate() {
                let left = (cells(-bar.length).round() as usize).min(zero);
                let shape = if self.series.has_legend() {
                    // Even the shortest bar must show whose it is.
                    let length = left + cells(bar.length).round() as usize;
                    FILLS[bar.series].repeat(length.max(usize::from(bar.length != 0.0)))
                } else {
                    let eighths = (cells(bar.length) * 8.0).round() as usize;
                    FILLS[0].repeat(left + eighths / 8) + EIGHTHS[eighths % 8]
                };
                let label = fill(if at == 0 { &group.label } else { "" }, label_width, false);
                let value = fill(&bar.text, value_width, true);
                lines.push(format!(
                    "{label} {value} {}{}",
                    " ".repeat(zero - left),
                    self.paint(bar.series, &shape)
                ));
            }
        }
        lines
    }

    fn lines(&self, chart: &Lines) -> Result<Vec<String>> {
        let margin = chart.y.low_text.width().max(chart.y.high_text.width());
        let columns = self.width.saturating_sub(margin + 3).clamp(2, MAX_COLUMNS);
        let mut canvas = vec![vec![CanvasCell::default(); columns]; ROWS];
        let paths: Vec<_> =
            chart.slices(self.series, columns * 2)?.iter().map(|it| dots_of(it, &chart.y)).collect();
        for (series, path) in paths.iter().enumerate() {
            for &(x, y) in path {
                let cell = &mut canvas[ROWS - 1 - y / 4][x / 2];
                cell.dots |= [[0x40, 4, 2, 1], [0x80, 0x20, 0x10, 8]][x % 2][y % 4];
                cell.series = series;
            }
        }
        for (series, path) in paths.iter().enumerate().filter(|_| self.series.has_legend()) {
            // A marker whose cell is taken moves along, so lines that coincide all show.
            let mut next_column = 0;
            for &(x, y) in path {
                let cell = &mut canvas[ROWS - 1 - y / 4][x / 2];
                if x / 2 >= next_column && cell.marker.is_none() {
                    cell.marker = Some(series);
                    next_column = x / 2 + MARKER_SPACING.max(paths.len());
                }
            }
        }

        let mut lines = Vec::new();
        for (at, row) in canvas.iter().enumerate() {
            let label = match at {
                0 if chart.y.high > chart.y.low => &chart.y.high_text,
                _ if at + 1 == ROWS => &chart.y.low_text,
                _ => "",
            };
            let cells: String = row.iter().map(|cell| self.cell_text(cell)).collect();
            lines.push(format!("{} │{cells}", fill(label, margin, true)));
        }
        let first = fill(&chart.x.low_text, columns / 2, false);
        let last = fill(&chart.x.high_text, columns - columns / 2, true);
        lines.push(format!("{:margin$} └{}", "", "─".repeat(columns)));
        lines.push(format!("{:margin$}  {first}{last}", ""));
        Ok(lines)
    }

    fn cell_text(&self, cell: &CanvasCell) -> String {
        match (cell.marker, char::from_u32(0x2800 + cell.dots)) {
            (Some(series), _) => self.paint(series, MARKERS[series]),
            (None, Some(pattern)) if cell.dots > 0 => self.paint(cell.series, &pattern.to_string()),
            _ => " ".into(),
        }
    }
}

/// A Braille pattern of two dots by four, or a marker in its place.
#[derive(Clone, Default)]
struct CanvasCell {
    dots: u32,
    /// The last that drew here, whose colour it has.
    series: usize,
    marker: Option<usize>,
}

/// The dots of one line, from left to right. Each slice is a column of dots.
fn dots_of(slices: &[Option<Slice>], axis: &Axis) -> Vec<(usize, usize)> {
    let mut dots = Vec::new();
    let mut previous: Option<(usize, usize)> = None;
    for (x, slice) in slices.iter().enumerate().filter_map(|(x, slice)| Some((x, (*slice)?))) {
        let low = axis.step_of(slice.lowest.1, ROWS * 4);
        let high = axis.step_of(slice.highest.1, ROWS * 4);
        let y = (low + high) / 2;
        if let Some((from_x, from_y)) = previous.replace((x, y)) {
            let steps = (x - from_x).max(y.abs_diff(from_y));
            let between =
                |from: usize, to: usize, step: usize| (from * (steps - step) + to * step + steps / 2) / steps;
            dots.extend((0..steps).map(|step| (between(from_x, x, step), between(from_y, y, step))));
        }
        dots.extend((low..=high).map(|y| (x, y)));
    }
    dots
}
