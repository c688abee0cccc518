//! An ordinary tonic service, which knows nothing of what carries it.

use std::iter::{RepeatN, repeat_n};

use bytes::Bytes;
use tonic::{Request, Response, Status};

include!(concat!(env!("OUT_DIR"), "/example.Echo.rs"));

#[derive(Clone, prost::Message)]
pub struct Blob {
    #[prost(bytes = "bytes", tag = "1")]
    pub bytes: Bytes,
}

/// Asks for `count` blobs of `len` bytes.
#[derive(Clone, prost::Message)]
pub struct Order {
    #[prost(uint32, tag = "1")]
    pub count: u32,
    #[prost(uint32, tag = "2")]
    pub len: u32,
}

pub fn pattern(len: u32) -> Bytes {
    (0..len).map(|at| (at % 251) as u8).collect()
}

pub struct Service;

#[tonic::async_trait]
impl echo_server::Echo for Service {
    type DownloadStream = tokio_stream::Iter<RepeatN<Result<Blob, Status>>>;

    async fn repeat(&self, request: Request<Blob>) -> Result<Response<Blob>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn download(
        &self,
        request: Request<Order>,
    ) -> Result<Response<Self::DownloadStream>, Status> {
        let Order { count, len } = request.into_inner();
        if len > 1 << 20 {
            return Err(Status::invalid_argument("a blob has at most 1 MiB"));
        }
        let blobs = repeat_n(Ok(Blob { bytes: pattern(len) }), count as usize);
        Ok(Response::new(tokio_stream::iter(blobs)))
    }
}
