//! The server. Its handlers, its tasks and tokio's reactor share one thread.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use selvedge::{ActiveMessage, Caller, Context, Handle, Responder};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::on_tokio::spawn_driver;
use crate::{GET, LONGEST_VALUE, PUT, WAIT, thread_count};

/// The server is not told when a caller gives up, so it bounds each wait itself.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
struct Server {
    context: Context,
    handle: Handle,
    values: watch::Sender<HashMap<Vec<u8>, Bytes>>,
}

/// Serves until standard input closes.
#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Result<()> {
    let context = Context::new()?;
    let handle = spawn_driver(context.worker()?);
    let server = Server { context, handle: handle.clone(), values: <_>::default() };

    type Handler = fn(&Server, &mut Responder, &ActiveMessage);
    for (id, handler) in [(PUT, Server::put as Handler), (GET, Server::get), (WAIT, Server::wait)] {
        let server = server.clone();
        handle.set_handler(id, move |to, message| handler(&server, to, message)).await?;
    }
    println!("{}", handle.address().to_text());

    let mut input = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    input.read_to_end(&mut Vec::new()).await?;
    println!("server: {} values; threads: {}", server.values.borrow().len(), thread_count()?);
    Ok(())
}

impl Server {
    /// Returning without the payload or the caller declines the message.
    fn put(&self, responder: &mut Responder, message: &ActiveMessage) {
        if message.len() > LONGEST_VALUE {
            return;
        }
        let key = message.header().to_vec();
        if let Some(value) = message.payload() {
            return self.store(
                responder,
                message.promise_reply(),
                key,
                Bytes::copy_from_slice(value),
            );
        }
        // A long value is still with its sender, and goes straight to where it will be kept.
        let Ok(room) = self.context.allocate(message.len()) else { return };
        let (server, caller) = (self.clone(), message.promise_reply());
        responder.receive(message, room, move |responder, done| match done.result {
            Ok(_) => server.store(responder, caller, key, done.buffer.into_bytes()),
            Err(error) => eprintln!("server: a value did not arrive: {error}"),
        });
    }

    fn store(&self, responder: &mut Responder, caller: Option<Caller>, key: Vec<u8>, value: Bytes) {
        self.values.send_modify(|values| drop(values.insert(key, value)));
        answer(responder, caller, Bytes::new());
    }

    fn get(&self, responder: &mut Responder, message: &ActiveMessage) {
        answer(responder, message.promise_reply(), self.value(message.header()));
    }

    /// A handler must not wait, so it leaves the reply to a task.
    fn wait(&self, _: &mut Responder, message: &ActiveMessage) {
        let Some(caller) = message.promise_reply() else { return };
        let (server, key) = (self.clone(), message.header().to_vec());
        tokio::spawn(async move {
            let mut changes = server.values.subscribe();
            let is_put = changes.wait_for(|values| values.contains_key(&key));
            _ = tokio::time::timeout(LONGEST_WAIT, is_put).await;
            server.handle.reply(caller, server.value(&key));
        });
    }

    fn value(&self, key: &[u8]) -> Bytes {
        self.values.borrow().get(key).cloned().unwrap_or_default()
    }
}

fn answer(responder: &mut Responder, caller: Option<Caller>, value: Bytes) {
    if let Some(Err(error)) = caller.map(|caller| responder.reply(caller, value)) {
        eprintln!("server: cannot reply: {error}");
    }
}
