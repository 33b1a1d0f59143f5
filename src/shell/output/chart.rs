//! `\chart`: the last result as bars, or as a line over time.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use unicode_width::UnicodeWidthStr;

use super::last::LastResult;
use super::screen::{Screen, cut, fill};
use crate::error::{Result, bail, did_you_mean, invalid};
use crate::render::{Values, grouped, visible};
use crate::table::schema::find_field;
use crate::time::timestamp_type;

const MAX_BARS: usize = 100;
const LINE_ROWS: usize = 12;

/// `arguments` is `[bar | line] [label_column] [value_column]`.
pub fn draw(last: &mut LastResult, arguments: &str, screen: Screen, out: &mut dyn Write) -> Result<()> {
    let (fields, mut words) = (last.schema.fields().clone(), arguments.split_whitespace().peekable());
    let kind = words.next_if(|word| ["bar", "line"].contains(word));
    let position = |name| {
        find_field(&fields, name).ok_or_else(|| {
            invalid!(
                "the last result has no column {name}{}",
                did_you_mean(name, fields.iter().map(|field| field.name()))
            )
        })
    };
    let named = words.map(position).collect::<Result<Vec<usize>>>()?;
    let (is_number, is_time) = (
        |at: &usize| fields[*at].data_type().is_numeric(),
        |at: &usize| matches!(fields[*at].data_type(), DataType::Timestamp(..) | DataType::Date32),
    );
    let label =
        if named.len() > 1 { named[0] } else { (0..fields.len()).find(|at| !is_number(at)).unwrap_or(0) };
    let Some(value) = named.last().copied().or_else(|| (0..fields.len()).rfind(is_number)).filter(is_number)
    else {
        bail!("\\chart needs a column of numbers, such as a count");
    };
    let is_line = kind.map_or(is_time(&label), |kind| kind == "line");
    if is_line && !is_time(&label) && !is_number(&label) {
        bail!(
            "a line needs a column of times or numbers to run along, and {} is neither",
            fields[label].name()
        );
    }
    writeln!(
        out,
        "{}",
        cut(&visible(&format!("{} by {}", fields[value].name(), fields[label].name())), screen.width)
    )?;
    if is_line { line(last, [label, value], screen, out) } else { bars(last, [label, value], screen, out) }
}

fn numbers(array: &ArrayRef) -> Result<Float64Array> {
    let plain = if array.data_type().is_temporal() {
        cast(&cast(array, &timestamp_type())?, &DataType::Int64)?
    } else {
        array.clone()
    };
    Ok(cast(&plain, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

fn text(array: &ArrayRef, row: usize) -> Result<String> {
    let (values, mut text) = (Values::new(array)?, String::new());
    if values.is_null(row) {
        Ok("NULL".into())
    } else {
        values.write_text(row, &mut text).map(|()| visible(&text).into_owned())
    }
}

fn bars(
    last: &mut LastResult,
    [label, value]: [usize; 2],
    screen: Screen,
    out: &mut dyn Write,
) -> Result<()> {
    let (mut bars, mut rows) = (Vec::new(), 0);
    for batch in last.batches()? {
        let batch = batch?;
        for (row, number) in numbers(batch.column(value))?.iter().enumerate().take(MAX_BARS - bars.len()) {
            bars.push((
                text(batch.column(label), row)?,
                text(batch.column(value), row)?,
                number.filter(|it| it.is_finite()).unwrap_or(0.0),
            ));
        }
        rows += batch.num_rows();
    }
    let labels = bars.iter().map(|bar| bar.0.width()).max().unwrap_or(0).min(screen.width / 3);
    let values = bars.iter().map(|bar| bar.1.width()).max().unwrap_or(0);
    let (low, high) = bars.iter().fold((0.0, 0.0), |(low, high), bar| (bar.2.min(low), bar.2.max(high)));
    let cells = |number: f64| number / (high - low) * screen.width.saturating_sub(labels + values + 4) as f64;
    let zero = cells(-low).round() as usize;
    for (label, value, number) in &bars {
        let (left, eighths) =
            ((cells(-number).round() as usize).min(zero), (cells(*number) * 8.0).round() as usize);
        let bar = " ".repeat(zero - left)
            + &"█".repeat(left + eighths / 8)
            + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        writeln!(
            out,
            "{}",
            format!("{} {} {bar}", fill(label, labels, false), fill(value, values, true)).trim_end()
        )?;
    }
    if rows > bars.len() {
        writeln!(out, "Left out: {} more rows.", grouped((rows - bars.len()) as u64))?;
    }
    Ok(())
}

/// The rows in which both columns are finite numbers.
fn points(batch: &RecordBatch, columns: [usize; 2]) -> Result<Vec<(usize, [f64; 2])>> {
    let (xs, ys) = (numbers(batch.column(columns[0]))?, numbers(batch.column(columns[1]))?);
    let all = xs.iter().zip(&ys).enumerate().filter_map(|(row, (x, y))| Some((row, [x?, y?])));
    Ok(all.filter(|(_, point)| point.iter().all(|number| number.is_finite())).collect())
}

/// Each cell is a Braille pattern of two dots by four. Rows that share a column of dots fill it from
/// their least value to their greatest, so no spike is lost.
fn line(last: &mut LastResult, columns: [usize; 2], screen: Screen, out: &mut dyn Write) -> Result<()> {
    // For each axis, its least and greatest value, with their texts.
    let mut ends = [(); 2].map(|()| [(f64::INFINITY, String::new()), (f64::NEG_INFINITY, String::new())]);
    for batch in last.batches()? {
        let batch = batch?;
        let points = points(&batch, columns)?;
        for (axis, [low, high]) in ends.iter_mut().enumerate() {
            let along = || points.iter().map(|(row, point)| (point[axis], *row));
            if let Some((number, row)) =
                along().min_by(|a, b| a.0.total_cmp(&b.0)).filter(|least| least.0 < low.0)
            {
                *low = (number, text(batch.column(columns[axis]), row)?);
            }
            if let Some((number, row)) =
                along().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|most| most.0 > high.0)
            {
                *high = (number, text(batch.column(columns[axis]), row)?);
            }
        }
    }
    let [[first, end], [bottom, top]] = &ends;
    if first.1.is_empty() {
        bail!("the last result has no point to draw");
    }
    let margin = bottom.1.width().max(top.1.width());
    let width = screen.width.saturating_sub(margin + 3).clamp(2, 120);
    let dot = |number: f64, [low, high]: &[(f64, String); 2], dots: usize| {
        (((number - low.0) / (high.0 - low.0) * (dots - 1) as f64).round() as usize).min(dots - 1)
    };
    let mut spans: Vec<Option<(usize, usize)>> = vec![None; width * 2];
    for batch in last.batches()? {
        for (_, [x, y]) in points(&batch?, columns)? {
            let (span, y) = (&mut spans[dot(x, &ends[0], width * 2)], dot(y, &ends[1], LINE_ROWS * 4));
            *span = Some(span.map_or((y, y), |(low, high)| (low.min(y), high.max(y))));
        }
    }
    let mut cells = vec![vec![0u32; width]; LINE_ROWS];
    let mut set = |x: usize, y: usize| {
        cells[LINE_ROWS - 1 - y / 4][x / 2] |= [[0x40, 4, 2, 1], [0x80, 0x20, 0x10, 8]][x % 2][y % 4]
    };
    let mut previous: Option<(usize, usize)> = None;
    for (x, (low, high)) in spans.iter().enumerate().filter_map(|(x, span)| Some((x, (*span)?))) {
        (low..=high).for_each(|y| set(x, y));
        let y = (low + high) / 2;
        if let Some((from_x, from_y)) = previous.replace((x, y)) {
            let steps = (x - from_x).max(y.abs_diff(from_y));
            let between =
                |from: usize, to: usize, step: usize| (from * (steps - step) + to * step + steps / 2) / steps;
            (0..steps).for_each(|step| set(between(from_x, x, step), between(from_y, y, step)));
        }
    }
    for (at, row) in cells.iter().enumerate() {
        let label = if at == 0 && top.0 > bottom.0 {
            &top.1
        } else if at + 1 == LINE_ROWS {
            &bottom.1
        } else {
            ""
        };
        let dots: String = row
            .iter()
            .map(|dots| char::from_u32(0x2800 + dots).filter(|_| *dots > 0).unwrap_or(' '))
            .collect();
        writeln!(out, "{} │{}", fill(label, margin, true), dots.trim_end())?;
    }
    writeln!(out, "{:margin$} └{}", "", "─".repeat(width))?;
    Ok(writeln!(
        out,
        "{:margin$}  {}{}",
        "",
        fill(&first.1, width / 2, false),
        fill(&end.1, width - width / 2, true)
    )?)
}
