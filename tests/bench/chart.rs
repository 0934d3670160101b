//! Draws the headline figures as an SVG bar chart: medians, with a line from minimum to maximum.

use clap::ValueEnum;

use crate::plan::{Contender, Program, Workload};
use crate::results::{Metric, Results, Spread, rounded};

const PANELS: [(Workload, Metric); 8] = [
    (Workload::Json, Metric::EventsPerSecond),
    (Workload::Jsonb, Metric::EventsPerSecond),
    (Workload::Json, Metric::CpuMicros),
    (Workload::Json, Metric::PeakMegabytes),
    (Workload::Steady500, Metric::P50Millis),
    (Workload::Steady500, Metric::P99Millis),
    (Workload::Steady500, Metric::Cores),
    (Workload::Start, Metric::StartMillis),
];

const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 440;
const PANEL_HEIGHT: usize = 150;
const LABEL_WIDTH: f64 = 170.0;
const MAX_BAR_WIDTH: f64 = 205.0;
const ROW_HEIGHT: usize = 21;

pub fn svg(results: &Results) -> String {
    let panels: Vec<_> =
        PANELS.iter().filter_map(|&(workload, metric)| panel(results, workload, metric)).collect();
    let (width, height) =
        (COLUMNS * PANEL_WIDTH, panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT + 12);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Postrider beside Debezium</title>
<rect width="{width}" height="{height}" fill="#fff"/>
"##
    );
    for (index, panel) in panels.iter().enumerate() {
        let (x, y) = (index % COLUMNS * PANEL_WIDTH, index / COLUMNS * PANEL_HEIGHT);
        svg += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
    }
    svg + "</svg>\n"
}

fn panel(results: &Results, workload: Workload, metric: Metric) -> Option<String> {
    let measured = |&who: &Contender| Some((who, results.spread(workload, who, metric)?));
    let bars: Vec<_> = Contender::value_variants()
        .iter()
        .filter(|who| **who != Contender::Watched)
        .filter_map(measured)
        .collect();
    let max = bars.iter().map(|(_, spread)| spread.max).reduce(f64::max)?;
    let better = if metric == Metric::EventsPerSecond { "more" } else { "less" };
    let mut panel = format!(
        r#"<text x="12" y="24"><tspan font-weight="bold">{}: {}</tspan> ({better} is better)</text>"#,
        workload.title(),
        metric.title()
    ) + "\n";
    for (row, (who, spread)) in bars.iter().enumerate() {
        panel += &bar(*who, spread, 36 + row * ROW_HEIGHT, MAX_BAR_WIDTH / max.max(1e-9));
    }
    Some(panel)
}

fn bar(who: Contender, spread: &Spread, top: usize, scale: f64) -> String {
    let colour = match who.program() {
        Program::Reader => "#b6bdc5",
        Program::Postrider(_) => "#2b7bd6",
        Program::Debezium(_) => "#e39a3b",
    };
    let (title, value) = (who.title(), rounded(spread.median));
    let length = (spread.median * scale).max(1.0);
    let [min, max] = [spread.min, spread.max].map(|value| LABEL_WIDTH + value * scale);
    let (label, after, middle, base) = (LABEL_WIDTH - 6.0, max + 6.0, top + 8, top + 12);
    format!(
        r##"<text x="{label}" y="{base}" text-anchor="end">{title}</text>
<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/>
<path d="M{min:.1} {middle}H{max:.1}" stroke="#1f2328"/>
<text x="{after:.1}" y="{base}">{value}</text>
"##
    )
}
