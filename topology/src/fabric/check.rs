//! Follows signals through the switches, as the hardware would. It knows the cables, and nothing
//! of how a partition was found.

use std::collections::{BTreeMap, BTreeSet};

use super::error::invalid;
use super::machine::{Kind, Machine};
use super::{Error, Form, Partition};

/// A unit, a dimension, and a port of the switch there.
type Port = (usize, usize, u8);

/// What the partitions so far have taken.
pub(super) struct Inspection<'a> {
    machine: &'a Machine,
    units: BTreeSet<usize>,
    ports: BTreeSet<Port>,
}

impl<'a> Inspection<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, units: BTreeSet::new(), ports: BTreeSet::new() }
    }

    pub fn admit(&mut self, partition: &Partition) -> Result<(), Error> {
        self.fault_in(partition).or_else(|fault| {
            let (shape, form) = (partition.shape(), partition.form());
            invalid(format!(
                "the partition is no {shape} {form} on this machine: {fault}; check that it was \
                 allocated on the same machine and wiring"
            ))
        })
    }

    fn fault_in(&mut self, partition: &Partition) -> Result<(), String> {
        let (machine, shape, units) = (self.machine.shape, partition.shape(), partition.units());
        if partition.machine() != machine {
            return Err(format!("it is for a machine of {}", partition.machine()));
        }
        if let Some(unit) =
            units.iter().find(|&&it| it >= machine.volume() || !self.units.insert(it))
        {
            return Err(format!("unit {unit} is taken twice, or does not exist"));
        }
        let (mut switches, mut cables) = (self.switches(partition)?, self.cables(partition)?);
        for dimension in (0..shape.dimensions()).filter(|&it| shape.extents()[it] > 1) {
            for (point, &unit) in units.iter().enumerate() {
                let (next, wraps) = shape.step(point, dimension, 1);
                let is_joined = match self.machine.kind {
                    _ if wraps && partition.form() == Form::Mesh => true,
                    Kind::Flat => true,
                    Kind::Crossbar => (0..machine.dimensions()).all(|other| {
                        let at = |unit: usize| machine.position(unit, other);
                        other == dimension || at(unit) == at(units[next])
                    }),
                    Kind::Cabled => {
                        let end = follow((unit, dimension, 1), &mut switches, &mut cables);
                        end == Some((units[next], dimension, 0))
                    }
                };
                if !is_joined {
                    return Err(format!("unit {unit} does not reach unit {}", units[next]));
                }
            }
        }
        match switches.keys().chain(cables.keys()).next() {
            Some((unit, _, port)) => Err(format!("port {port} at unit {unit} serves nothing")),
            None => Ok(()),
        }
    }

    fn switches(&mut self, partition: &Partition) -> Result<BTreeMap<Port, Port>, String> {
        let mut switches = BTreeMap::new();
        for setting in partition.settings() {
            let [from, to] = setting.ports.map(|port| (setting.unit, setting.dimension, port));
            if let Some((unit, _, port)) = [from, to].into_iter().find(|&it| !self.ports.insert(it))
            {
                return Err(format!("port {port} at unit {unit} is connected twice"));
            }
            switches.insert(from, to);
        }
        Ok(switches)
    }

    fn cables(&self, partition: &Partition) -> Result<BTreeMap<Port, Port>, String> {
        let mut cables = BTreeMap::new();
        for link in partition.links() {
            if self.machine.link(link.number) != Some(*link) {
                return Err(format!("the machine has no such link as its {}", link.number));
            }
            let [from, to] = [0, 1].map(|end| (link.units[end], link.dimension, link.ports[end]));
            cables.insert(from, to);
            if !self.machine.dimensions[link.dimension].router.cabling.is_one_way {
                cables.insert(to, from);
            }
        }
        Ok(cables)
    }
}

/// Where a signal enters a unit. It uses up what it passes, so it cannot go round for ever.
fn follow(
    mut port: Port,
    switches: &mut BTreeMap<Port, Port>,
    cables: &mut BTreeMap<Port, Port>,
) -> Option<Port> {
    loop {
        let exit = switches.remove(&port)?;
        if exit.2 < 2 {
            return Some(exit);
        }
        port = cables.remove(&exit)?;
        cables.remove(&port);
    }
}
