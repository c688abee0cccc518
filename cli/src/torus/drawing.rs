//! A picture of partitions: the machine's units, and then the cables of their lines.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use selvedge::fabric::{Fabric, Link, Partition, Shape};

use super::allocate::place;
use crate::picture::{colour, printable};

const MARGIN: i32 = 20;
const CELL: i32 = 44;
const TEXT_ROW: i32 = 22;
const LINE_ROW: i32 = 130;
const LEAST_WIDTH: i32 = 800;
const FREE: RGBColor = RGBColor(205, 205, 205);
const DEAD: RGBColor = RGBColor(220, 0, 0);

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Default)]
pub struct Dead {
    pub units: BTreeSet<usize>,
    pub links: BTreeSet<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Free,
    Dead,
    Held(usize),
}

impl State {
    fn colour(self) -> RGBColor {
        match self {
            Self::Free => FREE,
            Self::Dead => DEAD,
            Self::Held(partition) => colour(partition),
        }
    }
}

/// Lines that look the same are drawn once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LineView {
    dimension: usize,
    units: Vec<State>,
    cables: Vec<([usize; 2], State)>,
}

/// The machine as panels of its first two dimensions, one for each point of the others.
struct Panels {
    machine: Shape,
    columns: usize,
    rows: usize,
    count: usize,
    abreast: usize,
}

pub fn draw(
    fabric: &Fabric,
    wiring: &str,
    partitions: &[Partition],
    dead: &Dead,
) -> Result<String> {
    let machine = fabric.shape();
    let mut units = vec![(State::Free, String::new()); machine.volume()];
    let mut links: HashMap<_, _> = dead.links.iter().map(|&link| (link, State::Dead)).collect();
    dead.units.iter().for_each(|&unit| units[unit] = (State::Dead, "dead".into()));
    for (index, partition) in partitions.iter().enumerate() {
        for (point, &unit) in partition.units().iter().enumerate() {
            units[unit] = (State::Held(index), place(partition.shape(), point));
        }
        links.extend(partition.links().iter().map(|link| (link.number, State::Held(index))));
    }
    let lines = line_views(fabric, &units, &links);
    let longest = machine.extents().iter().max().map_or(0, |&length| length as i32);
    let width = LEAST_WIDTH.max(longest * 2 * CELL);
    let panels = Panels::new(machine, width);
    let legend = (partitions.len() as i32 + 2) * TEXT_ROW;
    let height = legend + panels.height() + lines.len() as i32 * LINE_ROW;

    let mut svg = String::new();
    let size = ((width + 2 * MARGIN) as u32, (height + 2 * MARGIN) as u32);
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    let canvas = page.margin(MARGIN, 0, MARGIN, 0);
    let title =
        format!("{machine}, wired {}. A unit shows its point in its partition.", printable(wiring));
    write(&canvas, &title, 0, 0, BLACK)?;
    for (index, partition) in partitions.iter().enumerate() {
        let text = format!("Partition {index}: {} {}", partition.shape(), partition.form());
        write(&canvas, &text, 0, (index as i32 + 1) * TEXT_ROW, colour(index))?;
    }
    panels.draw(&canvas.margin(legend, 0, 0, 0), &units)?;
    for (row, (line, origins)) in lines.iter().enumerate() {
        let top = legend + panels.height() + row as i32 * LINE_ROW;
        line.draw(&canvas.margin(top, 0, 0, 0), machine, origins)?;
    }
    page.present()?;
    drop((canvas, page));
    Ok(svg)
}

/// The lines that have a held or dead link, each with the first units of those that are like it.
fn line_views(
    fabric: &Fabric,
    units: &[(State, String)],
    states: &HashMap<usize, State>,
) -> BTreeMap<LineView, Vec<usize>> {
    let machine = fabric.shape();
    let stride = |dimension: usize| machine.extents()[dimension + 1..].iter().product::<usize>();
    let position = |link: &Link, end: usize| {
        link.units[end] / stride(link.dimension) % machine.extents()[link.dimension]
    };
    let line_of = |it: &Link| (it.dimension, it.units[0] - position(it, 0) * stride(it.dimension));
    let mut views = BTreeMap::<_, Vec<_>>::new();
    for line in fabric.links().collect::<Vec<_>>().chunk_by(|a, b| line_of(a) == line_of(b)) {
        if line.iter().any(|link| states.contains_key(&link.number)) {
            let (dimension, origin) = line_of(&line[0]);
            let state = |link: &Link| states.get(&link.number).copied().unwrap_or(State::Free);
            let cables = line.iter().map(|it| ([position(it, 0), position(it, 1)], state(it)));
            let along = units[origin..].iter().step_by(stride(dimension));
            let units = along.take(machine.extents()[dimension]).map(|unit| unit.0).collect();
            let view = LineView { dimension, units, cables: cables.collect() };
            views.entry(view).or_default().push(origin);
        }
    }
    views
}

impl Panels {
    fn new(machine: Shape, width: i32) -> Self {
        let (columns, rows) = (machine.extents()[0], *machine.extents().get(1).unwrap_or(&1));
        let abreast = ((width / CELL) as usize / (columns + 1)).max(1);
        Self { machine, columns, rows, count: machine.volume() / columns / rows, abreast }
    }

    fn corner(&self, panel: usize) -> (i32, i32) {
        let (across, down) = (panel % self.abreast, panel / self.abreast);
        ((across * (self.columns + 1)) as i32 * CELL, (down * (self.rows + 1)) as i32 * CELL)
    }

    fn height(&self) -> i32 {
        self.corner(self.count.next_multiple_of(self.abreast)).1
    }

    fn draw(&self, canvas: &Canvas, units: &[(State, String)]) -> Result<()> {
        for panel in 0..self.count {
            let (left, top) = self.corner(panel);
            let ends = [panel, units.len() - self.count + panel].map(|it| place(self.machine, it));
            write(canvas, &ends.join(" to "), left, top, BLACK)?;
            for (index, (state, text)) in units[panel..].iter().step_by(self.count).enumerate() {
                let x = left + (index / self.rows) as i32 * CELL;
                let y = top + TEXT_ROW + (index % self.rows) as i32 * CELL;
                square(canvas, (x + CELL / 2, y + CELL / 2), CELL / 2 - 1, *state, text)?;
            }
        }
        Ok(())
    }
}

impl LineView {
    fn draw(&self, canvas: &Canvas, machine: Shape, origins: &[usize]) -> Result<()> {
        let (dimension, first) = (self.dimension, place(machine, origins[0]));
        let others = match origins.len() - 1 {
            0 => String::new(),
            count => format!(", and {count} like it"),
        };
        write(
            canvas,
            &format!("Dimension {dimension}: the line from {first}{others}"),
            0,
            0,
            BLACK,
        )?;
        let centre = |position: usize| (CELL / 2 + position as i32 * 2 * CELL, LINE_ROW / 2 + 5);
        let mut drawn = HashMap::new();
        for &([from, to], state) in &self.cables {
            // Cables that run up the line go above it and the others below, twins further out.
            let twins = *drawn.entry([from, to]).and_modify(|count| *count += 1).or_insert(0);
            let reach = (from.abs_diff(to) * 16).min(42) as i32 + twins * 6;
            let ((left, y), (right, _)) = (centre(from), centre(to));
            let rise = f64::from(if from < to { -reach } else { reach });
            let point = |step: i32| {
                let part = f64::from(step) / 16.0;
                (left + (right - left) * step / 16, y + (4.0 * part * (1.0 - part) * rise) as i32)
            };
            let style = state.colour().stroke_width(if state == State::Free { 1 } else { 3 });
            canvas.draw(&PathElement::new((0..=16).map(point).collect::<Vec<_>>(), style))?;
        }
        let mut units = self.units.iter().enumerate();
        units.try_for_each(|(at, &state)| square(canvas, centre(at), 10, state, &at.to_string()))
    }
}

fn square(canvas: &Canvas, (x, y): (i32, i32), half: i32, state: State, text: &str) -> Result<()> {
    let corners = [(x - half, y - half), (x + half, y + half)];
    canvas.draw(&Rectangle::new(corners, state.colour().filled()))?;
    let ink = if state == State::Free { &BLACK } else { &WHITE };
    let style = ("sans-serif", 14).into_font().color(ink).pos(Pos::new(HPos::Center, VPos::Center));
    if !text.is_empty() {
        canvas.draw_text(text, &style, (x, y))?;
    }
    Ok(())
}

fn write(canvas: &Canvas, text: &str, x: i32, y: i32, ink: RGBColor) -> Result<()> {
    Ok(canvas.draw_text(text, &("sans-serif", 17).into_font().color(&ink), (x, y))?)
}
