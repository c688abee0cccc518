//! `NativeAnnouncement`: how a listener tells this host that it can be reached through Selvedge.
//!
//! It is an abstract Unix socket, which like a TCP port belongs to the network namespace and ends
//! with its process. It hands out the worker's address. That holds a secret, and anyone can take
//! a free name, so each side deals only with its own user.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use jni::JNIEnv;
use jni::objects::{JClass, JString};
use jni::sys::{jboolean, jlong};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use selvedge::stdio;

use crate::boundary::{guard, text};
use crate::object::Object;

const PAUSE_AT_LIMIT: Duration = Duration::from_millis(50);
const LONGEST_ADDRESS: u64 = 64 << 10;

struct Announcement {
    socket: Arc<UnixListener>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Announcement {
    /// The name is free on return, for the port's next listener.
    fn drop(&mut self) {
        _ = net::shutdown(&self.socket, net::Shutdown::Both);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn is_own_user(socket: impl AsFd) -> bool {
    net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

fn answer(socket: &UnixListener, address: &str) {
    loop {
        match stdio::open(|| socket.accept().map(|(asker, _)| asker)) {
            Ok(mut asker) if is_own_user(&asker) => _ = asker.write_all(address.as_bytes()),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => std::thread::sleep(PAUSE_AT_LIMIT),
        }
    }
}

/// It never waits.
fn reach(name: &str) -> io::Result<UnixStream> {
    // A blocking connect would wait for ever on a full queue.
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket =
        stdio::open(|| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None))?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket.into())
}

fn ask(name: &str, patience: Duration) -> io::Result<String> {
    let (socket, mut address) = (reach(name)?, String::new());
    if is_own_user(&socket) {
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(patience))?;
        socket.take(LONGEST_ADDRESS).read_to_string(&mut address)?;
    }
    Ok(address)
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeAnnouncement_make(
    env: JNIEnv,
    this: Object,
    name: JString,
    address: JString,
) {
    guard(env, |env| {
        let (name, address) = (text(env, &name)?, text(env, &address)?);
        let name = SocketAddr::from_abstract_name(name)?;
        let socket = Arc::new(stdio::open(|| UnixListener::bind_addr(&name))?);
        let (builder, served) = (std::thread::Builder::new(), socket.clone());
        let thread =
            builder.name("selvedge-port".into()).spawn(move || answer(&served, &address))?;
        this.fill(env, Arc::new(Announcement { socket, thread: Some(thread) }))
    })
}

/// Empty if nobody who can be trusted answers.
#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeAnnouncement_ask<'a>(
    env: JNIEnv<'a>,
    _: JClass,
    name: JString,
    nanoseconds: jlong,
) -> JString<'a> {
    guard(env, |env| {
        let patience = Duration::from_nanos(nanoseconds.max(1) as u64);
        let address = ask(&text(env, &name)?, patience).unwrap_or_default();
        Ok(env.new_string(address)?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_selvedge_NativeAnnouncement_exists(
    env: JNIEnv,
    _: JClass,
    name: JString,
) -> jboolean {
    guard(env, |env| Ok(reach(&text(env, &name)?).is_ok_and(is_own_user).into()))
}
