//! `selvedge torus allocate`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use selvedge::fabric::{Fabric, Form, Partition, Shape};

use super::drawing::{self, Dead};
use super::wiring::Named;
use crate::output;

pub const EXAMPLES: &str = "\
Examples:
  selvedge torus allocate --shape 4x2x2
  selvedge torus allocate --size 32,12,5 --mesh --svg partitions.svg
  selvedge torus allocate --machine 8x4 --wiring mine.toml --shape 8x2 --failed-link 0,0-1,0 --json";

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("request").required(true)))]
pub struct Options {
    /// Units in each dimension
    #[arg(long, value_name = "SHAPE", default_value = "8x4x4")]
    machine: Shape,
    /// torus, ladder, skip, crossbar, flat, or a TOML file
    #[arg(long, default_value = "skip")]
    wiring: String,
    /// The partition's shape, which may be turned. Several are allocated side by side
    #[arg(long, value_delimiter = ',', group = "request")]
    shape: Vec<Shape>,
    /// Its number of units, instead of a shape
    #[arg(long, value_name = "UNITS", value_delimiter = ',', group = "request")]
    #[arg(value_parser = |text: &str| text.trim().parse::<usize>())]
    size: Vec<usize>,
    /// Ask for a mesh, and not a torus
    #[arg(long)]
    mesh: bool,
    /// A unit to avoid: its number, or coordinates such as 3,0,1. May be repeated
    #[arg(long, value_name = "UNIT")]
    failed_unit: Vec<String>,
    /// A link to avoid: its number, or UNIT-UNIT for every link between two. May be repeated
    #[arg(long, value_name = "LINK")]
    failed_link: Vec<String>,
    /// Print one JSON object for each partition
    #[arg(long)]
    json: bool,
    /// Draw the partitions in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let wiring = Named::find(&options.wiring)?;
    let mut fabric = wiring.build(options.machine)?;
    let mut dead = Dead::default();
    for text in &options.failed_unit {
        dead.units.insert(unit(options.machine, text)?);
    }
    for text in &options.failed_link {
        dead.links.extend(links(&fabric, text)?);
    }
    dead.units.iter().try_for_each(|&unit| fabric.fail_unit(unit).map(drop))?;
    dead.links.iter().try_for_each(|&link| fabric.fail_link(link).map(drop))?;

    let form = if options.mesh { Form::Mesh } else { Form::Torus };
    let mut partitions = Vec::new();
    for index in 0..options.shape.len() + options.size.len() {
        let partition = match options.shape.get(index) {
            Some(&shape) => fabric.allocate(shape, form),
            None => fabric.allocate_size(options.size[index], form),
        };
        partitions.push(partition.with_context(|| format!("cannot allocate partition {index}"))?);
    }
    fabric.check()?;
    if let Some(path) = &options.svg {
        super::save(path, &drawing::draw(&fabric, &wiring.name, &partitions, &dead)?)?;
    }
    for (index, partition) in partitions.iter().enumerate() {
        match options.json {
            true => output::line(partition.to_json())?,
            false => print(index, partition, &wiring.name)?,
        }
    }
    Ok(())
}

fn unit(machine: Shape, text: &str) -> Result<usize> {
    let numbers = text.trim().trim_matches(['(', ')']).split(',').map(|it| it.trim().parse().ok());
    let unit = numbers.collect::<Option<Vec<usize>>>().and_then(|numbers| match numbers[..] {
        [number] => (number < machine.volume()).then_some(number),
        _ => machine.point(&numbers),
    });
    let last = machine.volume() - 1;
    unit.with_context(|| {
        let corner = place(machine, last);
        format!(
            "{text:?} is no unit of {machine}; give a number to {last}, or coordinates to {corner}"
        )
    })
}

fn links(fabric: &Fabric, text: &str) -> Result<Vec<usize>> {
    let Some((from, to)) = text.split_once('-') else {
        let number = text.trim().parse().ok();
        let remedy = "give its number, or two units as in 0,0,0-1,0,0";
        return Ok(vec![number.with_context(|| format!("{text:?} is not a link; {remedy}"))?]);
    };
    let (from, to) = (unit(fabric.shape(), from)?, unit(fabric.shape(), to)?);
    let between =
        fabric.links().filter(|link| link.units == [from, to] || link.units == [to, from]);
    let numbers: Vec<_> = between.map(|link| link.number).collect();
    ensure!(
        !numbers.is_empty(),
        "this wiring has no link {text:?}; give two units that are cabled"
    );
    Ok(numbers)
}

/// A point's coordinates, as they are typed.
pub fn place(shape: Shape, point: usize) -> String {
    let coordinates = shape.coordinates(point).unwrap_or_default();
    coordinates.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

fn print(index: usize, partition: &Partition, wiring: &str) -> Result<()> {
    let (machine, shape, form) = (partition.machine(), partition.shape(), partition.form());
    let gap = if index == 0 { "" } else { "\n" };
    output::line(format!("{gap}Partition {index}: {shape} {form} in {machine}, wired {wiring:?}"))?;

    let units = partition.units().iter().enumerate();
    let units =
        units.map(|(point, &unit)| [place(shape, point), unit.to_string(), place(machine, unit)]);
    section("Units", ["point", "unit", "at"], units.collect())?;

    let links = partition.links().iter().map(|link| {
        let end =
            |end: usize| format!("{} port {}", place(machine, link.units[end]), link.ports[end]);
        [link.number.to_string(), link.dimension.to_string(), end(0), end(1)]
    });
    section("Links", ["link", "dimension", "from", "to"], links.collect())?;

    let mut switches = BTreeMap::<_, Vec<_>>::new();
    for setting in partition.settings() {
        let [from, to] = setting.ports;
        switches.entry((setting.dimension, setting.unit)).or_default().push(format!("{from}>{to}"));
    }
    let switches = switches.iter().map(|(&(dimension, unit), joins)| {
        [place(machine, unit), dimension.to_string(), joins.join(" ")]
    });
    section("Switches", ["at", "dimension", "ports to connect"], switches.collect())
}

fn section<const N: usize>(title: &str, heads: [&str; N], rows: Vec<[String; N]>) -> Result<()> {
    output::line(format!("\n{title}: {}", rows.len()))?;
    let heads = (!rows.is_empty()).then(|| heads.map(String::from));
    Ok(output::table(heads.into_iter().chain(rows))?)
}
