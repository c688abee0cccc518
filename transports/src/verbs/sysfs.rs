//! What only sysfs tells of a port.

use std::path::Path;

use super::table::Port;

pub(super) const ADAPTERS: &str = "/sys/class/infiniband";

/// `adapters` is the folder that has a folder for each.
pub(super) fn complete(port: &mut Port, adapters: &Path) {
    let read = |file: String| std::fs::read_to_string(adapters.join(&port.device).join(file)).ok();
    // The field that every libibverbs has stops at NDR.
    let gbps = read(format!("ports/{}/rate", port.number))
        .and_then(|rate| rate.split_whitespace().next()?.parse::<u16>().ok());
    // A site that has made one DSCP lossless sets it there.
    let traffic_class =
        read(format!("tc/{}/traffic_class", port.number)).filter(|_| port.is_ethernet).and_then(
            |text| text.lines().find_map(|it| it.strip_prefix("Global tclass=")?.parse().ok()),
        );
    port.gbps = port.gbps.max(gbps.unwrap_or(0));
    port.traffic_class = traffic_class.unwrap_or(0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verbs::choice::tests::roce;

    fn completed(files: &[(&str, &str)]) -> (u16, u8) {
        let adapters = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let path = adapters.path().join("mlx5_0").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let mut port = roce("mlx5_0", 400, &[]);
        complete(&mut port, adapters.path());
        (port.gbps, port.traffic_class)
    }

    #[test]
    fn speeds_past_ndr_and_the_sites_traffic_class_are_read() {
        let (rate, class) = ("ports/1/rate", "tc/1/traffic_class");
        let site = [(rate, "800 Gb/sec (4X XDR)\n"), (class, "Global tclass=106\n")];
        assert_eq!(completed(&site), (800, 106));
        assert_eq!(completed(&[(class, "tclass=16,dst_ip=10.0.0.1\n")]), (400, 0));
        assert_eq!(completed(&[]), (400, 0));
    }
}
