//! The kernel's notation for CPUs, such as `0,2,4-7`.

use std::collections::HashSet;

/// One more than the highest CPU index. Linux can be built for at most this many.
pub(super) const MAX_CPUS: usize = 8192;

/// The CPUs in the order written, each once. `None` if the list is empty or malformed.
pub(super) fn parse(text: &str) -> Option<Vec<usize>> {
    let index = |text: &str| text.trim().parse().ok().filter(|&cpu: &usize| cpu < MAX_CPUS);
    let mut seen = HashSet::new();
    let mut cpus = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = index(first)?..=index(last)?;
        if range.is_empty() {
            return None;
        }
        cpus.extend(range.filter(|&cpu| seen.insert(cpu)));
    }
    Some(cpus)
}

pub(super) fn format(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|&cpu, &next| cpu.checked_add(1) == Some(next)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
