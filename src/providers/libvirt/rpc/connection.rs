//! One connection to a daemon: multiplexed calls, uploads, events and keepalive.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SetOnce, mpsc};
use tokio::time::timeout;
use tokio_util::codec::FramedRead;
use tokio_util::task::AbortOnDropHandle;

use super::packet::{KEEPALIVE_PROGRAM, Packet, PacketDecoder, REMOTE_PROGRAM, kind, status};
use super::transport::ByteStream;
use super::xdr::{Decode, Encode};
use super::{DomainEvent, RpcError};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const SLOW_CALL_TIMEOUT: Duration = Duration::from_secs(120);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// The connection is closed after this many consecutive intervals without a packet.
const KEEPALIVE_COUNT: u32 = 4;
const PING: u32 = 1;
const PONG: u32 = 2;
/// By default the daemon stops reading from a client that has five calls in flight, and then sees no keepalive.
const MAX_CALLS: usize = 4;
/// Slow calls leave one permit to the reads of the watch.
const MAX_SLOW_CALLS: usize = MAX_CALLS - 1;
const MAX_QUEUED_EVENTS: usize = 16_384;
const MAX_QUEUED_PACKETS: usize = 64;
/// Below the 262,120 bytes that every version of the daemon accepts.
const UPLOAD_CHUNK_BYTES: usize = 128 << 10;

/// Dropping it closes the connection.
pub struct Connection {
    shared: Arc<SharedState>,
    next_serial: AtomicU32,
    call_permits: Semaphore,
    slow_call_permits: Semaphore,
    _io_task: AbortOnDropHandle<()>,
}

struct SharedState {
    outgoing: mpsc::Sender<Packet>,
    /// The calls in flight, by serial number.
    pending_calls: Mutex<HashMap<u32, mpsc::Sender<Packet>>>,
    close_reason: SetOnce<RpcError>,
}

/// A call in flight. Dropping it discards later replies.
struct PendingCall<'a> {
    shared: &'a SharedState,
    procedure: u32,
    serial: u32,
    replies: mpsc::Receiver<Packet>,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn ByteStream>) -> (Connection, mpsc::Receiver<DomainEvent>) {
        let (outgoing, outgoing_receiver) = mpsc::channel(MAX_QUEUED_PACKETS);
        let (event_sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
        let shared = Arc::new(SharedState { outgoing, pending_calls: Mutex::default(), close_reason: SetOnce::new() });
        let io_task = tokio::spawn(shared.clone().run_io(stream, outgoing_receiver, event_sender));
        let connection = Connection {
            shared,
            next_serial: AtomicU32::new(1),
            call_permits: Semaphore::new(MAX_CALLS),
            slow_call_permits: Semaphore::new(MAX_SLOW_CALLS),
            _io_task: AbortOnDropHandle::new(io_task),
        };
        (connection, events)
    }

    pub async fn wait_until_closed(&self) -> RpcError {
        self.shared.close_reason.wait().await.clone()
    }

    pub(super) async fn call<T: Decode>(&self, procedure: u32, arguments: impl Encode) -> Result<T, RpcError> {
        self.run_call(procedure, arguments.to_xdr(), None, CALL_TIMEOUT).await
    }

    /// Makes a call that waits for QEMU or for storage.
    pub(super) async fn call_slow<T: Decode>(&self, procedure: u32, arguments: impl Encode) -> Result<T, RpcError> {
        let _permit = self.slow_call_permits.acquire().await;
        self.run_call(procedure, arguments.to_xdr(), None, SLOW_CALL_TIMEOUT).await
    }

    /// Makes a call that opens a stream, and sends `data` on that stream.
    pub(super) async fn upload(&self, procedure: u32, arguments: impl Encode, data: &[u8]) -> Result<(), RpcError> {
        let _permit = self.slow_call_permits.acquire().await;
        self.run_call(procedure, arguments.to_xdr(), Some(data), SLOW_CALL_TIMEOUT).await
    }

    async fn run_call<T: Decode>(
        &self,
        procedure: u32,
        arguments: Vec<u8>,
        stream_data: Option<&[u8]>,
        call_timeout: Duration,
    ) -> Result<T, RpcError> {
        let _permit = self.call_permits.acquire().await;
        let mut call = PendingCall::new(&self.shared, procedure, self.next_serial.fetch_add(1, Ordering::Relaxed));
        tokio::select! {
            biased;
            result = timeout(call_timeout, call.exchange_packets(arguments, stream_data)) => {
                result.unwrap_or(Err(RpcError::Timeout { procedure, timeout: call_timeout }))
            }
            reason = self.wait_until_closed() => Err(reason),
        }
    }
}

impl PendingCall<'_> {
    fn new(shared: &SharedState, procedure: u32, serial: u32) -> PendingCall<'_> {
        // An upload receives two packets: the reply, and the end of the stream.
        let (sender, replies) = mpsc::channel(2);
        shared.pending_calls.lock().insert(serial, sender);
        PendingCall { shared, procedure, serial, replies }
    }

    async fn exchange_packets<T: Decode>(&mut self, arguments: Vec<u8>, data: Option<&[u8]>) -> Result<T, RpcError> {
        self.send_packet(kind::CALL, status::OK, arguments).await;
        if let Some(data) = data {
            self.receive_reply::<()>().await?;
            for chunk in data.chunks(UPLOAD_CHUNK_BYTES) {
                self.send_packet(kind::STREAM, status::CONTINUE, chunk.to_vec()).await;
            }
            self.send_packet(kind::STREAM, status::OK, Vec::new()).await;
        }
        self.receive_reply().await
    }

    /// On a closed connection the packet is dropped, and the caller returns the close reason.
    async fn send_packet(&self, kind: u32, status: u32, payload: Vec<u8>) {
        let (procedure, serial) = (self.procedure, self.serial);
        let packet = Packet { program: REMOTE_PROGRAM, procedure, kind, serial, status, payload };
        let _ = self.shared.outgoing.send(packet).await;
    }

    async fn receive_reply<T: Decode>(&mut self) -> Result<T, RpcError> {
        let reply = self.replies.recv().await;
        reply.ok_or_else(|| RpcError::Disconnected("the serial number of the call was reused".into()))?.decode_reply()
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.shared.pending_calls.lock().remove(&self.serial);
    }
}

impl SharedState {
    async fn run_io(
        self: Arc<Self>,
        stream: Box<dyn ByteStream>,
        outgoing: mpsc::Receiver<Packet>,
        events: mpsc::Sender<DomainEvent>,
    ) {
        let (reader, writer) = tokio::io::split(stream);
        let Err(reason) = tokio::select! {
            result = self.read_packets(reader, &events) => result,
            result = write_packets(writer, outgoing) => result,
        };
        let _ = self.close_reason.set(reason);
    }

    async fn read_packets(
        &self,
        reader: impl AsyncRead + Unpin,
        events: &mpsc::Sender<DomainEvent>,
    ) -> Result<Infallible, RpcError> {
        let mut packets = FramedRead::new(reader, PacketDecoder);
        let mut idle_intervals = 0;
        while idle_intervals < KEEPALIVE_COUNT {
            match timeout(KEEPALIVE_INTERVAL, packets.next()).await {
                Ok(Some(packet)) => {
                    idle_intervals = 0;
                    self.dispatch_packet(packet?, events)?;
                }
                Ok(None) => return Err(RpcError::Disconnected("closed by the daemon".into())),
                Err(_) => {
                    idle_intervals += 1;
                    self.send_keepalive(PING);
                }
            }
        }
        let idle_seconds = (KEEPALIVE_INTERVAL * KEEPALIVE_COUNT).as_secs();
        Err(RpcError::Disconnected(format!("no response to keepalive for {idle_seconds} s")))
    }

    fn dispatch_packet(&self, packet: Packet, events: &mpsc::Sender<DomainEvent>) -> Result<(), RpcError> {
        match (packet.program, packet.kind) {
            (KEEPALIVE_PROGRAM, _) if packet.procedure == PING => self.send_keepalive(PONG),
            (REMOTE_PROGRAM, kind::REPLY | kind::STREAM) => {
                if let Some(call) = self.pending_calls.lock().get(&packet.serial) {
                    let _ = call.try_send(packet);
                }
            }
            (REMOTE_PROGRAM, kind::MESSAGE) => {
                // Dropping an event would leave the cache stale. A new connection lists all domains again.
                if let Some(event) = DomainEvent::from_packet(&packet)? {
                    let message = || format!("more than {MAX_QUEUED_EVENTS} events are unprocessed");
                    events.try_send(event).map_err(|_| RpcError::Disconnected(message()))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A full queue drops the packet: the daemon accepts any packet as a keepalive.
    fn send_keepalive(&self, procedure: u32) {
        let (program, kind, status) = (KEEPALIVE_PROGRAM, kind::MESSAGE, status::OK);
        let _ = self.outgoing.try_send(Packet { program, procedure, kind, serial: 0, status, payload: Vec::new() });
    }
}

async fn write_packets(
    mut writer: impl AsyncWrite + Unpin,
    mut outgoing: mpsc::Receiver<Packet>,
) -> Result<Infallible, RpcError> {
    while let Some(packet) = outgoing.recv().await {
        writer.write_all(&packet.to_bytes()).await?;
        writer.flush().await?;
    }
    Err(RpcError::Disconnected("closed by the client".into()))
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;
    use tokio::time::Instant;

    use super::*;

    struct FakeDaemon(FramedRead<DuplexStream, PacketDecoder>);

    impl FakeDaemon {
        fn connect() -> (FakeDaemon, Connection) {
            let (client, server) = tokio::io::duplex(1 << 16);
            (FakeDaemon(FramedRead::new(server, PacketDecoder)), Connection::new(Box::new(client)).0)
        }

        async fn receive_packet(&mut self) -> Packet {
            self.0.next().await.unwrap().unwrap()
        }

        async fn send_packet(&mut self, packet: Packet) {
            self.0.get_mut().write_all(&packet.to_bytes()).await.unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn replies_are_matched_by_serial_number() {
        let (mut daemon, connection) = FakeDaemon::connect();
        let echo_in_reverse_order = async {
            let calls = [daemon.receive_packet().await, daemon.receive_packet().await];
            for call in calls.into_iter().rev() {
                daemon.send_packet(Packet { kind: kind::REPLY, ..call }).await;
            }
        };
        let (first, second, ()) =
            tokio::join!(connection.call::<u32>(7, 1u32), connection.call::<u32>(7, 2u32), echo_in_reverse_order);
        assert_eq!((first, second), (Ok(1), Ok(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn unresponsive_daemon_fails_calls_after_the_keepalive_timeout() {
        let (_daemon, connection) = FakeDaemon::connect();
        let start = Instant::now();
        let expected = Err(RpcError::Disconnected("no response to keepalive for 20 s".into()));
        assert_eq!(connection.call_slow::<()>(9, ()).await, expected);
        assert_eq!(connection.call::<()>(7, ()).await, expected);
        assert_eq!(start.elapsed().as_secs(), 20);
    }

    #[tokio::test(start_paused = true)]
    async fn call_times_out_while_keepalive_holds_the_connection_open() {
        let (mut daemon, connection) = FakeDaemon::connect();
        let answer_pings = async {
            loop {
                let packet = daemon.receive_packet().await;
                if (packet.program, packet.procedure) == (KEEPALIVE_PROGRAM, PING) {
                    daemon.send_packet(Packet { procedure: PONG, ..packet }).await;
                }
            }
        };
        let result = tokio::select! {
            result = connection.call::<()>(7, ()) => result,
            result = answer_pings => result,
        };
        assert_eq!(result, Err(RpcError::Timeout { procedure: 7, timeout: CALL_TIMEOUT }));
        assert!(connection.shared.pending_calls.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn ping_from_the_daemon_is_answered() {
        let (mut daemon, _connection) = FakeDaemon::connect();
        let ping = daemon.receive_packet().await;
        daemon.send_packet(ping.clone()).await;
        assert_eq!(daemon.receive_packet().await, Packet { procedure: PONG, ..ping });
    }
}
