//! Each test's results against the length of its messages.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use selvedge::Transport;

use super::options::Test;
use super::report::{Row, figure};
use crate::output::size;
use crate::picture::colour;

const PANEL: (u32, u32) = (640, 400);
/// Steps of the horizontal axis in each doubling. Only an axis of integers takes chosen ticks.
const OCTAVE: i32 = 16;
const MOST_TICKS: i32 = 9;

/// An empty message is drawn one doubling before a single byte.
fn position(len: usize) -> i32 {
    if len == 0 { -OCTAVE } else { ((len as f64).log2() * f64::from(OCTAVE)).round() as i32 }
}

pub fn plot(rows: &[Row]) -> Result<String> {
    let mut tests: Vec<Test> = rows.iter().map(|row| row.test).collect();
    tests.sort_unstable();
    tests.dedup();
    let across = tests.len().min(2);
    let down = tests.len().div_ceil(across);
    let mut svg = String::new();
    {
        let whole = (PANEL.0 * across as u32, PANEL.1 * down as u32);
        let page = SVGBackend::with_string(&mut svg, whole).into_drawing_area();
        page.fill(&WHITE)?;
        for (panel, test) in page.split_evenly((down, across)).iter().zip(tests) {
            draw(panel, &rows.iter().filter(|row| row.test == test).collect::<Vec<_>>())?;
        }
        page.present()?;
    }
    Ok(svg)
}

/// Both axes are logarithmic, so a result of zero is left out.
fn draw(panel: &DrawingArea<SVGBackend, Shift>, rows: &[&Row]) -> Result<()> {
    let mut lengths: Vec<usize> = rows.iter().map(|row| row.size).collect();
    lengths.sort_unstable();
    lengths.dedup();
    let across = position(lengths[0]) - OCTAVE..position(lengths[lengths.len() - 1]) + OCTAVE;
    let mut ticks: Vec<i32> = lengths.iter().map(|&len| position(len)).collect();
    ticks.dedup_by(|next, last| (*next - *last) * MOST_TICKS < across.end - across.start);
    let values = || rows.iter().map(|row| row.value).filter(|&value| value > 0.0);
    let [least, most] = [f64::min, f64::max].map(|pick| values().reduce(pick).unwrap_or(1.0));
    let mut chart = ChartBuilder::on(panel)
        .caption(rows[0].test.name(), ("sans-serif", 20))
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(90)
        .build_cartesian_2d(across.with_key_points(ticks), (least / 4.0..most * 4.0).log_scale())?;
    let length_at = |&at: &i32| lengths.iter().copied().find(|&len| position(len) == at);
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_label_formatter(&|at| length_at(at).map(size).unwrap_or_default())
        .y_label_formatter(&|&value| figure(value, 1))
        .x_desc("message length")
        .y_desc(rows[0].unit)
        .draw()?;
    for (index, transport) in Transport::CHOICES.iter().map(|it| it.name()).enumerate() {
        let shown = rows.iter().filter(|row| row.transport == transport && row.value > 0.0);
        let mut points: Vec<_> = shown.map(|row| (position(row.size), row.value)).collect();
        points.sort_by_key(|point| point.0);
        if !points.is_empty() {
            let style = colour(index).filled().stroke_width(2);
            let series = chart.draw_series(LineSeries::new(points, style).point_size(3))?;
            series
                .label(transport)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 17)).draw()?)
}
