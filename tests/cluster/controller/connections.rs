//! Idle connections neither exhaust file descriptors nor block probes.

use std::time::Duration;

use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::*;

const FILE_LIMIT: u64 = 1024;
const CONNECTION_COUNT: usize = 1050;

async fn open_connections(address: &str, count: usize) -> Vec<TcpStream> {
    let mut streams = Vec::new();
    for _ in 0..count {
        streams.push(TcpStream::connect(address).await.unwrap());
    }
    streams
}

/// Starts a controller with a plain, a TLS and a gRPC listener, and returns their addresses in that order.
async fn start_with_all_listeners(lab: &Lab, scratch: &Scratch) -> (Herdbook, [String; 3]) {
    Authority::new(scratch).issue("tls");
    let directory = scratch.path().to_str().unwrap();
    let [tls, grpc] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let flags = ["--tls-listen", &tls, "--tls", directory, "--autoscaler-listen", &grpc, "--autoscaler-tls", directory];
    let herdbook = Herdbook::start_with(lab, &flags).await;
    let addresses = [herdbook.address.clone(), tls, grpc];
    (herdbook, addresses)
}

#[tokio::test]
async fn idle_connections_do_not_break_probes_or_scale_up() {
    rlimit::increase_nofile_limit(8 * FILE_LIMIT).unwrap();
    let (lab, scratch) = (Lab::new().await, Scratch::default());
    let _kubevirt = KubeVirt::start(&lab).await;
    let (mut herdbook, addresses) = start_with_all_listeners(&lab, &scratch).await;
    let pid = herdbook.process().pid().try_into().unwrap();
    rlimit::prlimit(pid, rlimit::Resource::NOFILE, Some((FILE_LIMIT, FILE_LIMIT)), None).unwrap();

    // The server acknowledges the headers, which proves that this request is in flight before the others connect.
    let mut busy = TcpStream::connect(&addresses[0]).await.unwrap();
    let headers = "Host: localhost\r\nContent-Type: application/json\r\nContent-Length: 2\r\nExpect: 100-continue";
    busy.write_all(format!("POST /api/v1/state HTTP/1.1\r\n{headers}\r\nConnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    busy.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    let floods = join_all(addresses.iter().map(|address| open_connections(address, CONNECTION_COUNT)));
    let _idle = timeout(Duration::from_secs(90), floods).await.expect("a listener stopped accepting connections");
    assert_eq!(herdbook.get("/healthz").await.unwrap().status(), 200);
    lab.pool("workers", json!({"replicas": 10})).await;
    lab.pool_ready("workers", 10).await;
    assert!(!herdbook.log().contains("Too many open files"));

    let mut response = String::new();
    busy.write_all(b"{}").await.unwrap();
    busy.read_to_string(&mut response).await.unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
}

#[tokio::test]
async fn every_listener_closes_connections_without_complete_headers() {
    let (lab, scratch) = (Lab::new().await, Scratch::default());
    let (_herdbook, addresses) = start_with_all_listeners(&lab, &scratch).await;
    let mut streams = Vec::new();
    for address in &addresses {
        streams.extend(open_connections(address, 1).await);
    }
    streams[0].write_all(b"GET /healthz HTTP/1.1\r\nHost: local").await.unwrap();
    for (mut stream, address) in streams.into_iter().zip(addresses) {
        let result = timeout(Duration::from_secs(90), stream.read_to_end(&mut Vec::new())).await;
        assert!(result.is_ok(), "{address} left the connection open");
    }
}
