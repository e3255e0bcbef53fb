//! The chart of Klamm's rate over the best peer's.

use super::report::{self, Measurement};

const WIDTH: f64 = 720.0;
const LABELS: f64 = 120.0;
const BARS: f64 = 470.0;
const TOP: f64 = 58.0;
const ROW: f64 = 24.0;

/// Each has a colour that reads on white, and is told from the other without seeing colour.
const SERIES: [(&[&str], &str, &str); 2] = [
    (&["klamm", "klamm-cli"], "klamm-std", "#1f5fa8"),
    (&["klamm-smol"], "klamm-smol", "#f0a848"),
];

pub(super) fn svg(all: &[Measurement]) -> String {
    let bulk = report::rows(all).filter(|row| row[0].is_bulk());
    let rows: Vec<_> = bulk
        .filter_map(|row| Some((row, report::best_peer(row)?)))
        .collect();
    let ratio = |row: &[Measurement], best: &Measurement, clients: &[&str]| {
        let ours = row.iter().find(|it| clients.contains(&it.client))?;
        Some(ours.records_per_second / best.records_per_second)
    };
    let ratios = |&(row, best): &(_, _)| SERIES.map(|(clients, ..)| ratio(row, best, clients));
    let longest = rows
        .iter()
        .flat_map(ratios)
        .flatten()
        .fold(2.0, f64::max)
        .ceil();
    let x = |ratio: f64| LABELS + BARS * ratio / longest;
    let bottom = TOP + ROW * rows.len() as f64;

    let mut parts = vec![text(
        10.0,
        20.0,
        "start",
        "Records a second, as a multiple of the best peer's",
    )];
    for ((_, name, colour), left) in SERIES.into_iter().zip([LABELS, LABELS + 110.0]) {
        parts.extend([
            bar(left, 34.0, 14.0, colour),
            text(left + 20.0, 43.0, "start", name),
        ]);
    }
    for tick in 1..=longest as u32 {
        let (at, colour) = (x(tick.into()), if tick == 1 { "#222" } else { "#ddd" });
        parts.push(format!(
            r#"<path d="M{at:.1} {}V{bottom}" stroke="{colour}"/>"#,
            TOP - 4.0
        ));
        parts.push(text(at, bottom + 16.0, "middle", &format!("{tick}×")));
    }
    for (index, row) in rows.iter().enumerate() {
        let (top, ratios) = (TOP + ROW * index as f64, ratios(row));
        parts.push(text(LABELS - 8.0, top + 13.0, "end", row.1.workload));
        for ((ratio, (.., colour)), down) in ratios.into_iter().zip(SERIES).zip([0.0, 9.0]) {
            parts.extend(ratio.map(|ratio| bar(LABELS, top + down, x(ratio) - LABELS, colour)));
        }
        let end = x(ratios.into_iter().flatten().fold(0.0, f64::max));
        let label = |ratio| format!("{ratio:.1}× {}", row.1.client);
        parts.extend(ratios[0].map(|it| text(end + 6.0, top + 13.0, "start", &label(it))));
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n</svg>\n",
        bottom + 26.0,
        parts.join("\n"),
    )
}

fn bar(x: f64, y: f64, width: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="9" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
