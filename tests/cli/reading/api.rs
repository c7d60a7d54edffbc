//! The listener, as other programs use it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

fn get_as(server: &Server, host: &str, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(server.address()).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get(server: &Server, path: &str) -> (u16, String) {
    get_as(server, "localhost", path)
}

fn site() -> Site {
    Site::of(Library::finished(play_case("incident-powered-off-vm").journal))
}

#[test]
fn readiness_gives_its_reason() {
    let ready = Arc::new(AtomicBool::new(false));
    let flag = ready.clone();
    let readiness = Arc::new(move || flag.load(Ordering::SeqCst).then_some(()).ok_or("the disk is full".to_owned()));
    let (server, _) = serve(Site { readiness, ..site() });
    assert_eq!(get(&server, "/healthz").0, 200);
    assert_eq!(get(&server, "/readyz"), (503, "the disk is full\n".to_owned()));
    ready.store(true, Ordering::SeqCst);
    assert_eq!(get(&server, "/readyz").0, 200);
}

#[test]
fn another_host_name_gets_health_and_no_record() {
    let (server, _) = serve(site());
    for path in
        ["/api/v1/why", "/api/v1/timeline", "/api/v1/state", "/api/v1/diff?from=1h", "/api/v1/export?format=jsonl", "/"]
    {
        assert_eq!((get(&server, path).0, get_as(&server, "example.com", path).0), (200, 403), "{path}");
    }
    assert_eq!(get_as(&server, "example.com", "/healthz").0, 200);
}

#[test]
fn queries_take_a_query_string_and_name_its_mistakes() {
    let (server, _) = serve(site());
    for (path, status, words) in [
        ("state?at=2027-01-02T10:05:20Z&tz=Nowhere/Land,-05:00", 200, "runs out at 05:05:31"),
        ("why?removed=true&limit=1&newest=true", 200, r#""reason":"Vanished""#),
        ("why?namespace=other", 200, r#""machines":[]"#),
        ("why?name=wrokers", 404, "nearest: default/workers"),
        ("why?nmae=workers", 400, "nmae"),
        ("why?limit=10001", 400, "from 1 to 10000"),
        ("why?after=soon", 400, "`next`"),
        ("why?after=0:18446744073709551615:18446744073709551615", 200, r#""next":null"#),
        ("why?after=18446744073709551615:0:0&newest=true", 200, r#""next":null"#),
        ("timeline?after=18446744073709551615", 200, r#""next":null"#),
        ("timeline?since=whenever", 400, "is not a time"),
        ("state?at=@0", 200, r#""pools":[]"#),
        ("state?after=9:9223372036854775807:a/b/c", 200, "workers"),
        ("state?tz=Nowhere/Land", 400, "unknown time zone"),
        ("diff", 400, "from"),
        ("nothing", 404, "no such query"),
    ] {
        let answer = get(&server, &format!("/api/v1/{path}"));
        assert!(answer.0 == status && answer.1.contains(words), "{path}: {answer:?}");
    }
}
