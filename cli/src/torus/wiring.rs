//! What `--wiring` names: one of ours, or the user's TOML file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use selvedge::fabric::{Fabric, Line, Shape, Wiring};
use serde::Deserialize;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone)]
pub struct Named {
    pub name: String,
    wiring: Wiring,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    dimension: Vec<Dimension>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Dimension {
    wiring: Option<String>,
    links: Option<Vec<Vec<usize>>>,
    #[serde(alias = "one-way")]
    one_way: Option<bool>,
}

impl Named {
    pub fn find(text: &str) -> Result<Self> {
        let name = text.trim().to_lowercase();
        let wiring = match name.as_str() {
            "torus" | "ring" => Wiring::Torus,
            "ladder" => Wiring::Ladder,
            "skip" => Wiring::Skip,
            "crossbar" => Wiring::Crossbar,
            "flat" => Wiring::Flat,
            _ => {
                let path = Path::new(text.trim());
                ensure!(
                    path.exists(),
                    "{path:?} is not a wiring or a file; give torus, ladder, skip, crossbar, flat \
                     or a TOML file"
                );
                let wiring =
                    read(path).with_context(|| format!("cannot use the wiring {path:?}"))?;
                return Ok(Self { name: text.trim().into(), wiring });
            }
        };
        Ok(Self { name, wiring })
    }

    pub fn build(&self, machine: Shape) -> Result<Fabric> {
        let fabric = Fabric::new(machine, &self.wiring);
        fabric.with_context(|| format!("cannot wire {machine} as {:?}", self.name))
    }
}

fn read(path: &Path) -> Result<Wiring> {
    let mut text = String::new();
    let len = super::open(path)?.take(LARGEST_FILE).read_to_string(&mut text)?;
    ensure!((len as u64) < LARGEST_FILE, "it has 1 MiB or more, which no wiring needs");
    let Description { dimension } = toml::from_str(&text)?;
    let lines = dimension.into_iter().enumerate();
    let lines = lines.map(|(at, it)| line(it).with_context(|| format!("in dimension {at}")));
    Ok(Wiring::Custom(lines.collect::<Result<_>>()?))
}

fn line(dimension: Dimension) -> Result<Line> {
    Ok(match dimension {
        Dimension { wiring: Some(name), links: None, one_way: None } => {
            match name.trim().to_lowercase().as_str() {
                "torus" | "ring" => Line::Ring,
                "ladder" => Line::Ladder,
                "skip" => Line::Skip,
                _ => bail!("{name:?} is no kind of line; give torus, ladder or skip"),
            }
        }
        Dimension { wiring: None, links: Some(links), one_way } => {
            let pair = |link: &Vec<usize>| {
                let pair = link.as_slice().try_into().ok();
                pair.with_context(|| format!("the link {link:?} needs exactly two positions"))
            };
            let pairs = links.iter().map(pair).collect::<Result<_>>()?;
            if one_way == Some(true) { Line::OneWay(pairs) } else { Line::TwoWay(pairs) }
        }
        _ => bail!("give either `wiring` alone, or `links` with an optional `one_way`"),
    })
}
