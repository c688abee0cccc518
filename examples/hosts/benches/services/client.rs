//! Times one row on one side. Only answers that were checked count.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use selvedge::{Active, Connector, Handle, Peer};
use selvedge_hosts::Process;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tonic::transport::{Channel, Endpoint};

use crate::echo::echo_client::EchoClient;
use crate::echo::{self, Blob, Order};
use crate::network::{ECHO, PORT, Side, processor_time};
use crate::rows::{LEN, Row, TASKS, Work};

const DEADLINE: Duration = Duration::from_secs(5);
const WARM_UP: Duration = Duration::from_millis(100);
const REQUEST: [u8; LEN] = [7; LEN];
const ORDER: Order = Order { count: 256, len: 64 << 10 };

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

#[derive(Clone)]
enum Server {
    Socket(SocketAddr),
    Peer(Handle, Peer),
}

impl Server {
    async fn open(&self) -> Result<Box<dyn Duplex>> {
        Ok(match self {
            Self::Socket(address) => {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Self::Peer(handle, peer) => Box::new(handle.open_stream(*peer, PORT).await?),
        })
    }
}

/// One way to get an answer.
enum Exchange {
    Call(Handle, Peer),
    /// A call on sockets, where each caller has a connection of its own.
    TimedStream(Box<dyn Duplex>),
    Stream(Box<dyn Duplex>),
    Open(Server),
    Unary(EchoClient<Channel>),
    Download(EchoClient<Channel>),
}

impl Exchange {
    async fn new(work: Work, server: &Server) -> Result<Self> {
        Ok(match (work, server) {
            (Work::Stream | Work::PacedStream, _) => Self::Stream(server.open().await?),
            (Work::Open, _) => Self::Open(server.clone()),
            (_, Server::Socket(_)) => Self::TimedStream(server.open().await?),
            (_, Server::Peer(handle, peer)) => Self::Call(handle.clone(), *peer),
        })
    }

    async fn make(&mut self) -> Result<()> {
        match self {
            Self::Call(handle, peer) => {
                let request = Active::new(*peer, ECHO).deadline(Instant::now() + DEADLINE);
                let reply = handle.call(request, REQUEST.to_vec()).await;
                reply.result?;
                ensure!(reply.buffer.into_vec() == REQUEST, "the reply is wrong");
            }
            Self::TimedStream(stream) => timeout(DEADLINE, round_trip(stream, LEN)).await??,
            Self::Stream(stream) => round_trip(stream, LEN).await?,
            Self::Open(server) => round_trip(&mut server.open().await?, 1).await?,
            Self::Unary(client) => {
                let answer = client.repeat(Blob { bytes: REQUEST.to_vec().into() }).await?;
                ensure!(answer.into_inner().bytes == REQUEST[..], "the answer is wrong");
            }
            Self::Download(client) => {
                let (mut blobs, mut count) = (client.download(ORDER).await?.into_inner(), 0);
                let end = echo::pattern(ORDER.len).last().copied();
                while let Some(Blob { bytes }) = blobs.message().await? {
                    count += u32::from(
                        bytes.len() == ORDER.len as usize && bytes.last() == end.as_ref(),
                    );
                }
                ensure!(count == ORDER.count, "only {count} blobs are right");
            }
        }
        Ok(())
    }

    /// Gives the time of each exchange.
    async fn repeat(&mut self, time: Duration, is_paced: bool) -> Result<Vec<Duration>> {
        let (mut times, mut ticks) = (Vec::new(), interval(Duration::from_millis(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Burst);
        let mut last = Instant::now();
        let end = last + time;
        while last < end {
            if is_paced {
                ticks.tick().await;
                last = Instant::now();
            }
            self.make().await?;
            let now = Instant::now();
            times.push(now - std::mem::replace(&mut last, now));
        }
        Ok(times)
    }
}

async fn round_trip(stream: &mut Box<dyn Duplex>, len: usize) -> Result<()> {
    let mut answer = [0; LEN];
    stream.write_all(&REQUEST[..len]).await?;
    stream.read_exact(&mut answer[..len]).await?;
    ensure!(answer[..len] == REQUEST[..len], "the answer is wrong");
    Ok(())
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

/// Gives the row's figure.
pub async fn run(row: &Row, side: Side, mut process: Process, time: Duration) -> Result<f64> {
    let (work, address, selvedge) = (row.work, process.hear()?, side.start(row)?);
    let server = match &selvedge {
        Some((handle, _)) => Server::Peer(handle.clone(), handle.peer(&address.parse()?).await?),
        None => Server::Socket(address.parse()?),
    };
    let exchange = match work {
        Work::ManyCalls => return count_calls(&server, time).await,
        Work::BlockingStream | Work::BlockingQuery => return time_blocking(&server, time),
        Work::BlockingQueries => {
            return std::thread::scope(|scope| {
                let threads = [(); 4].map(|()| scope.spawn(|| time_blocking(&server, time)));
                let rate = |it: ScopedJoinHandle<Result<f64>>| {
                    it.join().expect("it does not panic").map(f64::recip)
                };
                let rate: f64 = threads.into_iter().map(rate).sum::<Result<_>>()?;
                Ok(4.0 / rate)
            });
        }
        Work::Unary => Exchange::Unary(connect_channel(&server, &address).await?),
        Work::Download => Exchange::Download(connect_channel(&server, &address).await?),
        _ => Exchange::new(work, &server).await?,
    };
    let timing = time_exchanges(work, exchange, process, time);
    if work == Work::CallFromMain { timing.await } else { tokio::spawn(timing).await? }
}

async fn connect_channel(server: &Server, address: &str) -> Result<EchoClient<Channel>> {
    Ok(EchoClient::new(match server {
        Server::Socket(_) => Endpoint::try_from(format!("http://{address}"))?.connect().await?,
        Server::Peer(handle, _) => {
            let connector = Connector::new(handle, &address.parse()?, PORT);
            Endpoint::from_static("http://echo").connect_with_connector(connector).await?
        }
    }))
}

async fn time_exchanges(
    work: Work,
    mut exchange: Exchange,
    mut server: Process,
    time: Duration,
) -> Result<f64> {
    let is_paced = matches!(work, Work::PacedCalls | Work::PacedStream | Work::PacedTail);
    let mut used =
        || Result::<_>::Ok(Duration::from_nanos(server.ask("")?.parse()?) + processor_time());
    exchange.repeat(WARM_UP, is_paced).await?;
    let before = used()?;
    let mut times = exchange.repeat(time, is_paced).await?;
    let (used, count) = (used()? - before, times.len());
    let mean = micros(times.iter().sum()) / count as f64;
    Ok(match work {
        Work::PacedCalls | Work::PacedStream => micros(used) / count as f64,
        Work::Tail | Work::PacedTail => micros(*times.select_nth_unstable(count * 99 / 100).1),
        Work::Download => f64::from(ORDER.count * ORDER.len) / mean,
        _ => mean,
    })
}

async fn count_calls(server: &Server, time: Duration) -> Result<f64> {
    let mut exchanges = Vec::new();
    for _ in 0..TASKS {
        exchanges.push(Exchange::new(Work::ManyCalls, server).await?);
    }
    let (start, mut tasks) = (Instant::now() + WARM_UP, JoinSet::new());
    for mut exchange in exchanges {
        tasks.spawn(async move {
            let mut count = 0_u32;
            loop {
                exchange.make().await?;
                match Instant::now().checked_duration_since(start) {
                    Some(passed) if passed > time => return Ok(count),
                    passed => count += u32::from(passed.is_some()),
                }
            }
        });
    }
    let count: u32 = tasks.join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(f64::from(count) / time.as_secs_f64() / 1e3)
}

fn time_blocking(server: &Server, time: Duration) -> Result<f64> {
    fn mean(mut stream: impl Read + Write, time: Duration) -> Result<f64> {
        let mut repeat = |time| {
            let (start, mut count, mut answer) = (Instant::now(), 0, [0; LEN]);
            while start.elapsed() < time {
                stream.write_all(&REQUEST)?;
                stream.read_exact(&mut answer)?;
                ensure!(answer == REQUEST, "the answer is wrong");
                count += 1;
            }
            Ok(micros(start.elapsed()) / f64::from(count))
        };
        repeat(WARM_UP)?;
        repeat(time)
    }
    match server {
        Server::Socket(address) => {
            let stream = std::net::TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            mean(stream, time)
        }
        Server::Peer(handle, peer) => mean(handle.open_stream(*peer, PORT).wait()?, time),
    }
}
