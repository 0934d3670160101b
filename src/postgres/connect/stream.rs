//! A socket to one server, encrypted as `sslmode` asks.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::error::ConnectError;
use super::target::{Host, Target};
use super::tls::{self, TlsMode};
use super::window::Window;

/// One address of a host. A host name can resolve to several servers.
#[derive(Clone)]
pub struct Server {
    pub host: Host,
    address: Address,
}

#[derive(Clone)]
enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Server {
    pub async fn resolve(host: &Host) -> Result<Vec<Server>, ConnectError> {
        let addresses = match (host.socket_path(), host.address) {
            (Some(path), _) => vec![Address::Unix(path)],
            (None, Some(address)) => vec![Address::Tcp((address, host.port).into())],
            (None, None) => {
                let found = tokio::net::lookup_host((host.name.as_str(), host.port)).await?;
                found.map(Address::Tcp).collect()
            }
        };
        Ok(addresses.into_iter().map(|address| Server { host: host.clone(), address }).collect())
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Send + Sync> Socket for T {}

pub struct Stream {
    socket: Pin<Box<dyn Socket>>,
    encrypted: bool,
    pub(super) channel_binding: Option<Vec<u8>>,
    pub window: Option<Window>,
}

/// Opens a stream and passes it to `log_in`. With `sslmode` `allow` or `prefer`, a rejected attempt
/// is retried with TLS switched on or off.
pub async fn open_and_log_in<T, F>(
    target: &Target,
    server: &Server,
    log_in: impl Fn(Stream) -> F,
) -> Result<T, ConnectError>
where
    F: Future<Output = Result<T, ConnectError>>,
{
    let address = match &server.address {
        Address::Tcp(address) => *address,
        Address::Unix(path) => {
            return log_in(Stream::plain(UnixStream::connect(path).await?)).await;
        }
    };
    let mode = target.tls.mode;
    let open = |with_tls| open_tcp(target, &server.host, address, with_tls);
    let (tried_tls, first) = match open(mode >= TlsMode::Prefer).await {
        Ok(stream) => (
            stream.encrypted,
            match log_in(stream).await {
                Ok(connection) => return Ok(connection),
                Err(error) => error,
            },
        ),
        Err(error) => (true, error),
    };
    let has_other_way = mode == if tried_tls { TlsMode::Prefer } else { TlsMode::Allow };
    if !has_other_way || !first.may_depend_on_tls() {
        return Err(first);
    }
    let second = async { log_in(open(!tried_tls).await?).await }.await;
    second.map_err(|second| if second.specificity() > first.specificity() { second } else { first })
}

async fn open_tcp(
    target: &Target,
    host: &Host,
    address: SocketAddr,
    with_tls: bool,
) -> Result<Stream, ConnectError> {
    let mut socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    if let Some(keepalive) = &target.keepalive {
        SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(target.tcp_user_timeout)?;
    let window = Window::if_near(&socket);
    if !with_tls {
        return Ok(Stream { window, ..Stream::plain(socket) });
    }
    if !target.tls.direct {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        // Read exactly one byte: anything after it must go through the TLS handshake.
        match socket.read_u8().await? {
            b'S' => {}
            b'N' if target.tls.mode < TlsMode::Require => {
                return Ok(Stream { window, ..Stream::plain(socket) });
            }
            b'N' => return Err(ConnectError::NoTls),
            _ => return Err(ConnectError::NotPostgres),
        }
    }
    let socket = target.tls.handshake(socket, &host.name).await?;
    let channel_binding = tls::channel_binding(socket.ssl());
    Ok(Stream { socket: Box::pin(socket), encrypted: true, channel_binding, window })
}

impl Stream {
    fn plain(socket: impl Socket + 'static) -> Stream {
        Stream { socket: Box::pin(socket), encrypted: false, channel_binding: None, window: None }
    }
}

/// A no-op TLS connector for tokio-postgres, for a stream whose TLS is already negotiated.
pub struct Negotiated;

impl TlsConnect<Stream> for Negotiated {
    type Stream = Stream;
    type Error = Infallible;
    type Future = Ready<Result<Stream, Infallible>>;

    fn connect(self, stream: Stream) -> Self::Future {
        ready(Ok(stream))
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        let binding = self.channel_binding.clone();
        binding.map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.as_mut().poll_shutdown(context)
    }
}
