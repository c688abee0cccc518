//! Removes the socket files that killed workers have left in a shared folder.

use std::fs::DirEntry;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use crate::identity::WorkerId;
use crate::stdio;

/// The `statfs` types on which a socket may be another kernel's, and so look dead while it lives.
const SHARED_BETWEEN_HOSTS: [u32; 9] = [
    0x0000_6969, // NFS
    0x0BD0_0BD0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x00C3_6400, // Ceph
    0xFF53_4D42, // CIFS
    0xFE53_4D42, // SMB2
    0x0102_1997, // 9p
    0x6573_5546, // FUSE and virtiofs
];

/// A file that cannot be checked or removed is left, since it does no harm.
pub(super) fn remove(folder: &Path) {
    let is_local = rustix::fs::statfs(folder)
        .is_ok_and(|system| !SHARED_BETWEEN_HOSTS.contains(&(system.f_type as u32)));
    let probe = stdio::open(UnixDatagram::unbound);
    let (true, Ok(entries), Ok(probe)) = (is_local, folder.read_dir(), probe) else {
        return;
    };
    for path in entries.flatten().filter(is_a_workers).map(|entry| entry.path()) {
        // A live socket answers that it is of another type, even before it listens, and its
        // worker notices nothing.
        if probe.connect(&path).is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused) {
            _ = std::fs::remove_file(path);
        }
    }
}

fn is_a_workers(entry: &DirEntry) -> bool {
    WorkerId::is_socket_name(entry.file_name().as_encoded_bytes())
        && entry.file_type().is_ok_and(|kind| kind.is_socket())
}
