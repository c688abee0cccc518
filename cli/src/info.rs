//! `selvedge info`: what this process would get, and why.

use anyhow::Result;
use selvedge::{Availability, Context, Placement, Setting, SizeRange, Topology};
use serde_json::{Value, json};

use crate::output::{self, size};

pub const EXAMPLES: &str = "\
Examples:
  selvedge info
  SELVEDGE_TRANSPORTS=tcp selvedge info --json";

pub fn run(json: bool) -> Result<()> {
    let context = crate::builder().build()?;
    let (topology, transports) = (context.topology(), context.transports());
    let placement = context.pin_thread()?;
    if json {
        return Ok(output::line(to_json(&context, &topology, &placement, &transports))?);
    }
    section("Topology", topology_rows(&topology))?;
    section("\nPlacement of a progress thread", placement_rows(&placement))?;
    section("\nTransports", transports.iter().flat_map(transport_rows).collect())?;
    let heading =
        ["transport", "length", "plain buffers", "the library's buffers"].map(String::from);
    let protocols = transports.iter().flat_map(|each| {
        each.sizes.iter().map(|range| {
            let (plain, shared) = (range.plain.to_string(), range.shared.to_string());
            vec![each.transport.to_string(), lengths(range), plain, shared]
        })
    });
    section("\nProtocols", [heading.to_vec()].into_iter().chain(protocols).collect())?;
    section("\nSettings", context.settings().iter().map(setting_row).collect())
}

fn section(title: &str, rows: Vec<Vec<String>>) -> Result<()> {
    output::line(title)?;
    Ok(output::table(rows.into_iter().map(|row| [vec![String::new()], row].concat()))?)
}

fn placement_rows(placement: &Placement) -> Vec<Vec<String>> {
    let number = |number: Option<usize>| number.map_or("any".into(), |number| number.to_string());
    vec![
        vec!["CPU".into(), number(placement.cpu())],
        vec!["NUMA node".into(), number(placement.numa_node())],
        vec!["why".into(), placement.reason().into()],
    ]
}

fn topology_rows(topology: &Topology) -> Vec<Vec<String>> {
    let Topology { packages, numa_nodes, l3_caches, cores, cpus, .. } = topology;
    let cache = |bytes| if bytes == 0 { "unknown".into() } else { size(bytes) };
    let [l1d, l2, l3] = [topology.l1d_bytes, topology.l2_bytes, topology.l3_bytes].map(cache);
    let runs = topology.allowed_cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let counts = format!(
        "packages {packages}, NUMA nodes {numa_nodes}, L3 caches {l3_caches}, cores {cores}, CPUs {cpus}"
    );
    [
        ("read from", topology.source.clone()),
        ("machine", counts),
        ("caches", format!("L1d {l1d}, L2 {l2}, L3 {l3}")),
        ("allowed CPUs", runs.collect::<Vec<_>>().join(",")),
        ("CPU quota", topology.cpu_quota.map_or("none".into(), |quota| format!("{quota} CPUs"))),
    ]
    .map(|(name, value)| vec![name.into(), value])
    .into()
}

fn transport_rows(each: &Availability) -> Vec<Vec<String>> {
    let state = each.unusable.as_ref().map_or("usable".into(), |why| format!("unusable: {why}"));
    let adapters = each.adapters.iter().map(|adapter| vec![String::new(), format!("on {adapter}")]);
    [vec![each.transport.to_string(), state]].into_iter().chain(adapters).collect()
}

fn lengths(range: &SizeRange) -> String {
    // A boundary is told by whichever of its two sides is the rounder number.
    let is_round = |bytes: usize| bytes > 1 && bytes.is_multiple_of(1024);
    let from = (range.from > 0).then(|| match is_round(range.from) {
        true => format!("from {}", size(range.from)),
        false => format!("above {}", size(range.from - 1)),
    });
    let to = range.to.map(|to| match is_round(to + 1) {
        true => format!("below {}", size(to + 1)),
        false => format!("up to {}", size(to)),
    });
    from.into_iter().chain(to).collect::<Vec<_>>().join(", ")
}

fn setting_row(setting: &Setting) -> Vec<String> {
    let value = if setting.value.is_empty() { "(none)" } else { &setting.value };
    vec![setting.name.into(), value.into(), setting.origin.to_string()]
}

fn to_json(
    context: &Context,
    topology: &Topology,
    placement: &Placement,
    transports: &[Availability],
) -> Value {
    let range = |range: &SizeRange| {
        let (plain, shared) = (range.plain.name(), range.shared.name());
        json!({ "from": range.from, "to": range.to, "plain": plain, "shared": shared })
    };
    let transport = |each: &Availability| {
        json!({
            "name": each.transport.name(),
            "unusable": each.unusable,
            "adapters": each.adapters,
            "sizes": each.sizes.iter().map(range).collect::<Value>(),
        })
    };
    let setting = |Setting { name, value, origin, help, .. }: &Setting| json!({ "name": name, "value": value, "origin": origin.to_string(), "help": help });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "topology": {
            "source": topology.source,
            "packages": topology.packages,
            "numa_nodes": topology.numa_nodes,
            "l3_caches": topology.l3_caches,
            "cores": topology.cores,
            "cpus": topology.cpus,
            "allowed_cpus": topology.allowed_cpus,
            "l1d_bytes": topology.l1d_bytes,
            "l2_bytes": topology.l2_bytes,
            "l3_bytes": topology.l3_bytes,
            "cpu_quota": topology.cpu_quota,
        },
        "placement": {
            "cpu": placement.cpu(),
            "numa_node": placement.numa_node(),
            "reason": placement.reason(),
        },
        "transports": transports.iter().map(transport).collect::<Value>(),
        "settings": context.settings().iter().map(setting).collect::<Value>(),
    })
}
