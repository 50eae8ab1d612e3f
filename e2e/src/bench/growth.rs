//! Row N, and its plot: how the hub's costs grow with the fleet.

use std::{path::Path, time::Duration};

use anyhow::Result;
use plotters::prelude::*;
use serde::Serialize;

use super::table::Measurement;

/// The hub's costs at several sizes, of which the last is ten times the first.
#[derive(Serialize)]
pub(super) struct GrowthCurve {
    /// What grows: "apps" or "clusters".
    pub of: &'static str,
    /// A description of what stays fixed.
    pub with: String,
    /// How many times each app was given a new image, which the CPU time includes.
    pub releases: usize,
    pub points: Vec<GrowthPoint>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GrowthPoint {
    size: usize,
    cpu_seconds: f64,
    peak_mib: f64,
}

/// A cost's name, its unit, and how to read it from a point.
type Cost = (&'static str, &'static str, fn(&GrowthPoint) -> f64);
const COSTS: [Cost; 2] =
    [("CPU time", "s", |point| point.cpu_seconds), ("peak memory", "MiB", |point| point.peak_mib)];

impl GrowthPoint {
    pub fn new(size: usize, cpu: Duration, peak_mib: f64) -> Self {
        Self { size, cpu_seconds: cpu.as_secs_f64(), peak_mib }
    }
}

impl GrowthCurve {
    pub fn rows(&self) -> impl Iterator<Item = Measurement> {
        COSTS.into_iter().filter_map(|(name, _, cost)| {
            let ratio = cost(self.points.last()?) / cost(self.points.first()?);
            Some(Measurement::new(
                "N",
                format!("The hub's {name} for ten times the {}", self.of),
                ratio,
                "×",
                11.0,
            ))
        })
    }
}

pub(super) fn plot(curves: &[GrowthCurve], path: &Path) -> Result<()> {
    let (page, line_colour) = (SVGBackend::new(path, (860, 520)).into_drawing_area(), RGBColor(31, 111, 235));
    page.fill(&WHITE)?;
    let charts = COSTS.into_iter().flat_map(|cost| curves.iter().map(move |curve| (curve, cost)));
    for (area, (curve, (name, unit, cost))) in
        page.split_evenly((COSTS.len(), curves.len())).iter().zip(charts)
    {
        let points: Vec<_> = curve.points.iter().map(|point| (point.size, cost(point))).collect();
        let (max_x, max_y) = points.iter().fold((1, 0.01), |(x, y), point| (point.0.max(x), point.1.max(y)));
        let mut chart = ChartBuilder::on(area)
            .margin(18)
            .set_left_and_bottom_label_area_size(50)
            .build_cartesian_2d(0..max_x + max_x / 20, 0.0..max_y * 1.1)?;
        chart
            .configure_mesh()
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .x_labels(6)
            .y_labels(6)
            .label_style(("sans-serif", 15))
            .y_label_formatter(&|value| format!("{value}"))
            .x_desc(format!("{}, {}", curve.of, curve.with))
            .y_desc(format!("{name} ({unit})"))
            .draw()?;
        chart.draw_series(LineSeries::new(points, line_colour.filled().stroke_width(2)).point_size(4))?;
    }
    Ok(page.present()?)
}
