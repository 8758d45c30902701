//! Line charts side by side, as an SVG file that needs no script or font.

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 340.0;
/// The edges of a chart's frame.
const LEFT: f64 = 64.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 84.0;
const BOTTOM: f64 = HEIGHT - 48.0;
/// From Okabe and Ito's palette, which the colour-blind can tell apart.
const COLOURS: [&str; 2] = ["#0072b2", "#d55e00"];
const GREY: &str = "#666";
/// A series with no more points than this has a dot on each.
const DOTS_MAX: usize = 30;

pub struct Chart {
    pub title: String,
    pub x_label: &'static str,
    /// Names for x = 0, 1, 2 and so on, in place of numbers.
    pub x_names: &'static [&'static str],
    pub y_label: &'static str,
    pub series: Vec<Series>,
}

pub struct Series {
    name: &'static str,
    points: Vec<(f64, f64)>,
    is_level: bool,
}

impl Series {
    pub fn line(name: &'static str, points: Vec<(f64, f64)>) -> Series {
        Series { name, points, is_level: false }
    }

    /// A dashed line across the chart.
    pub fn level(name: &'static str, y: f64) -> Series {
        Series { name, points: vec![(0.0, y)], is_level: true }
    }
}

pub fn draw(caption: &str, charts: &[Chart], footnote: Option<&str>) -> String {
    let height = HEIGHT + footnote.map_or(0.0, |_| 24.0);
    let width = WIDTH * charts.len().max(1) as f64;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}""#
        ),
        r##"  font-family="sans-serif" font-size="12" fill="#222">"##.to_owned(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text((width / 2.0, 20.0), "middle", caption),
    ];
    for (index, chart) in charts.iter().enumerate() {
        svg.push(format!(r#"<g transform="translate({} 0)">"#, WIDTH * index as f64));
        chart.draw(&mut svg);
        svg.push("</g>".to_owned());
    }
    svg.extend(footnote.map(|footnote| text((width / 2.0, HEIGHT + 12.0), "middle", footnote)));
    svg.join("\n") + "\n</svg>\n"
}

impl Chart {
    fn draw(&self, svg: &mut Vec<String>) {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let xs = match self.x_names {
            [] => ticks(points().map(|point| point.0).fold(0.0, f64::max)),
            names => (0..).map(f64::from).zip(names.iter().map(ToString::to_string)).collect(),
        };
        let ys = ticks(points().map(|point| point.1).fold(0.0, f64::max) * 1.05);
        let [x_max, y_max] = [&xs, &ys].map(|ticks| ticks.last().map_or(1.0, |tick| tick.0));
        let place = |(x, y): (f64, f64)| (LEFT + x / x_max * (RIGHT - LEFT), BOTTOM - y / y_max * (BOTTOM - TOP));

        svg.push(format!(r#"<g font-size="14" font-weight="bold">{}</g>"#, text((LEFT, 50.0), "start", &self.title)));
        for (x, name) in &xs {
            let (x, _) = place((*x, 0.0));
            svg.extend([line(&[(x, TOP), (x, BOTTOM)], "#e4e4e4", ""), text((x, BOTTOM + 17.0), "middle", name)]);
        }
        for (y, name) in &ys {
            let (_, y) = place((0.0, *y));
            svg.extend([line(&[(LEFT, y), (RIGHT, y)], "#e4e4e4", ""), text((LEFT - 7.0, y + 4.0), "end", name)]);
        }
        svg.push(text(((LEFT + RIGHT) / 2.0, BOTTOM + 36.0), "middle", self.x_label));
        svg.push(text((LEFT - 7.0, TOP - 14.0), "end", self.y_label));

        for (index, series) in self.series.iter().enumerate() {
            let mut points: Vec<_> = series.points.iter().copied().map(place).collect();
            let (colour, style) = if series.is_level {
                points.extend(points.first().map(|&(_, y)| (RIGHT, y)));
                (GREY, r#" stroke-dasharray="5 4""#)
            } else {
                (COLOURS[index % COLOURS.len()], r#" stroke-width="2""#)
            };
            svg.push(line(&points, colour, style));
            if !series.is_level && points.len() <= DOTS_MAX {
                svg.extend(
                    points.iter().map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)),
                );
            }
            let x = LEFT + 12.0 + 124.0 * index as f64;
            let y = TOP - 18.0;
            svg.extend([
                line(&[(x, y), (x + 18.0, y)], colour, style),
                text((x + 23.0, y + 4.0), "start", series.name),
            ]);
        }
    }
}

/// Round values from 0 to at least `max`, with their names.
fn ticks(max: f64) -> Vec<(f64, String)> {
    let rough = if max > 0.0 { max / 5.0 } else { 1.0 };
    let power = 10f64.powf(rough.log10().floor());
    let step =
        [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= rough).unwrap_or(10.0 * power);
    let decimals = (-step.log10().floor()).max(0.0) as usize;
    let values = (0..=((max / step).ceil() as u32).max(1)).map(|index| f64::from(index) * step);
    values.map(|value| (value, format!("{value:.decimals$}"))).collect()
}

fn line(points: &[(f64, f64)], colour: &str, style: &str) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" stroke="{colour}"{style}/>"#, points.join(" "))
}

fn text((x, y): (f64, f64), anchor: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{content}</text>"#)
}
