//! TLS 1.3 on a connection, by rustls. The caller reads the socket, so that io_uring can.

mod configs;

use std::io::{self, BufRead, IoSlice, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::BorrowedFd;

pub(crate) use configs::Configs;
use rustix::io::Errno;
use rustls::{ClientConnection, Connection, Error, ServerConnection};

use crate::socket;

/// So much is encrypted before it is sent, so that the peer decrypts while this side goes on.
const WRITE_LEN: usize = 128 << 10;
const EXPORTER: &[u8] = b"EXPORTER-selvedge";

pub(crate) struct Tls(Connection);

struct Writer<'a>(BorrowedFd<'a>);

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(socket::send(self.0, parts)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Tls {
    pub fn start(configs: &Configs, is_dialler: bool) -> Result<Box<Self>, Error> {
        let mut connection: Connection = match is_dialler {
            true => {
                let unnamed = IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
                ClientConnection::new(configs.client.clone(), unnamed)?.into()
            }
            false => ServerConnection::new(configs.server.clone())?.into(),
        };
        connection.set_buffer_limit(Some(WRITE_LEN));
        Ok(Box::new(Self(connection)))
    }

    /// A value that only this session's two ends have, once its handshake is over.
    pub fn exported_key(&self) -> Option<[u8; 32]> {
        self.0
            .export_keying_material([0; 32], EXPORTER, None)
            .ok()
            .filter(|_| !self.0.is_handshaking())
    }

    /// Takes some of the bytes to be sent by `flush`, and gives their number.
    pub fn encrypt(&mut self, parts: &[IoSlice<'_>]) -> usize {
        self.0.writer().write_vectored(parts).unwrap_or(0)
    }

    /// Sends the records that wait, and adds their length to `sent`. `AGAIN` if some are left.
    pub fn flush(&mut self, socket: BorrowedFd<'_>, sent: &mut u64) -> Result<(), Errno> {
        while self.0.wants_write() {
            let count = self.0.write_tls(&mut Writer(socket));
            *sent +=
                count.map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))? as u64;
        }
        Ok(())
    }

    /// Shows `take` the contents of each record that these bytes complete, once it is known to be genuine.
    pub fn decrypt(&mut self, mut bytes: &[u8], mut take: impl FnMut(&[u8])) -> Result<(), Error> {
        while !bytes.is_empty() {
            match self.0.read_tls(&mut bytes) {
                Ok(1..) => self.0.process_new_packets()?,
                Ok(0) => return Err(Error::General("bytes follow its end".into())),
                Err(cause) => return Err(Error::General(cause.to_string())),
            };
            let mut reader = self.0.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let len = plain.len();
                take(plain);
                reader.consume(len);
            }
        }
        Ok(())
    }
}
