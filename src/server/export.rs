//! `GET /api/v1/export`: the journal as a stream.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use herdbook_actors::explain::{Export, Library, Scope};
use jiff::tz::TimeZone;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Failure;

const CHUNK: usize = 256 << 10;
/// A download that takes no chunk for this long is ended, as it holds a turn.
const STALL: Duration = Duration::from_secs(60);

/// Exports have their own bound, so that a slow download holds up no query.
static RUNNING: Semaphore = Semaphore::const_new(2);

pub async fn stream(library: Arc<Library>, scope: Scope, zone: TimeZone, export: Export) -> Result<Response, Failure> {
    let busy = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "two exports are under way already; try again");
    let turn = RUNNING.try_acquire().map_err(busy)?;
    let (verdict, possible) = oneshot::channel();
    let (chunks, written) = mpsc::channel(2);
    tokio::task::spawn_blocking(move || {
        let (_turn, inquiry) = (turn, library.inquiry(scope, zone));
        let prepared = match export.prepare(&inquiry) {
            Ok(prepared) => prepared,
            Err(error) => return drop(verdict.send(Err(error))),
        };
        let _ = verdict.send(Ok(()));
        // An error breaks the connection off, so that what was sent does not pass for whole.
        if let Err(error) = prepared.write(BufWriter::with_capacity(CHUNK, Pipe(&chunks))) {
            tracing::warn!(%error, "an export was cut short");
            let _ = chunks.blocking_send(Err(error));
        }
    });
    possible.await.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))??;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], download(written)).into_response())
}

/// Hangs up on the writer if the caller stalls, and then ends in an error.
fn download(mut written: mpsc::Receiver<io::Result<Bytes>>) -> Body {
    let (caller, mut body) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(chunk) = written.recv().await {
            if caller.send_timeout(chunk, STALL).await.is_err() {
                drop(written);
                let _ = caller.send(Err(io::ErrorKind::TimedOut.into())).await;
                return;
            }
        }
    });
    Body::from_stream(futures::stream::poll_fn(move |context| body.poll_recv(context)))
}

struct Pipe<'a>(&'a mpsc::Sender<io::Result<Bytes>>);

impl Write for Pipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        self.0.blocking_send(Ok(Bytes::copy_from_slice(chunk))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_download_goes_on_and_a_stalled_one_frees_its_writer() {
        let (chunks, written) = mpsc::channel(2);
        let writer = tokio::spawn(async move { while chunks.send(Ok(Bytes::from("x"))).await.is_ok() {} });
        let mut body = download(written).into_data_stream();
        for _ in 0..10 {
            sleep(STALL / 2).await;
            body.next().await.unwrap().unwrap();
        }
        timeout(STALL * 2, writer).await.expect("the writer is still held").unwrap();
        assert!(body.collect::<Vec<_>>().await.last().unwrap().is_err(), "it passes for whole");
    }
}
