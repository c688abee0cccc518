//! Utilization against load.

use anyhow::Result;
use plotters::prelude::*;

use crate::picture::{colour, printable};

pub struct Curve<'a> {
    pub name: &'a str,
    /// In the order of the loads.
    pub points: Vec<(f64, f64)>,
}

pub fn plot(title: &str, curves: &[Curve]) -> Result<String> {
    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, (800, 500)).into_drawing_area();
    page.fill(&WHITE)?;
    let highest =
        curves.iter().flat_map(|it| &it.points).fold(0.0, |most, point| point.0.max(most));
    let mut chart = ChartBuilder::on(&page)
        .caption(printable(title), ("sans-serif", 18))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(0.0..highest, 0.0..1.0)?;
    let mut axes = chart.configure_mesh();
    axes.max_light_lines(0).label_style(("sans-serif", 16));
    axes.x_desc("offered load").y_desc("utilization").draw()?;
    for (index, Curve { name, points }) in curves.iter().enumerate() {
        let style = colour(index).filled().stroke_width(2);
        let series = chart.draw_series(LineSeries::new(points.clone(), style).point_size(3))?;
        series
            .label(printable(name))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 17)).draw()?;
    page.present()?;
    drop(chart);
    drop(page);
    Ok(svg)
}
