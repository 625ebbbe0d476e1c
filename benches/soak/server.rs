//! A loopback server, on HTTP/1 and HTTP/2, that misbehaves in a third of its replies.

use std::future::pending;
use std::iter::repeat;
use std::os::fd::AsFd;
use std::pin::pin;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::Tally;
use crate::prelude::*;

/// The header in which a request says how long its body is.
pub const LENGTH: &str = "x-length";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Throttle,
    Unavailable,
    Reset,
    Stall,
    StalledRejection,
    EndlessRejection,
    EndlessSuccess,
    RejectMidUpload,
    GoAway,
}

impl Fault {
    const ALL: [Self; 9] = [
        Self::Throttle,
        Self::Unavailable,
        Self::Reset,
        Self::Stall,
        Self::StalledRejection,
        Self::EndlessRejection,
        Self::EndlessSuccess,
        Self::RejectMidUpload,
        Self::GoAway,
    ];
}

pub async fn serve(listener: TcpListener, tally: Tally) {
    for seed in 0..=u64::MAX {
        let (stream, _) = listener.accept().await.unwrap();
        tokio::spawn(connection(stream, seed, tally.clone()));
    }
}

async fn connection(stream: TcpStream, seed: u64, tally: Tally) {
    stream.set_nodelay(true).unwrap();
    // hyper takes the stream, so a reset needs a second handle.
    let handle = stream.as_fd().try_clone_to_owned().unwrap();
    let dice = std::sync::Mutex::new(SmallRng::seed_from_u64(seed));
    let (orders, mut ordered) = mpsc::unbounded_channel();
    let service = hyper::service::service_fn(|request| {
        let mut dice = dice.lock().unwrap();
        let fault = Fault::ALL.choose(&mut *dice).copied();
        let fault = fault.filter(|_| dice.random_ratio(1, 3));
        if let Some(fault) = fault {
            tally.note(format!("server: {fault:?}"));
            orders.send(fault).unwrap();
        }
        answer(request, fault, tally.clone())
    });
    {
        let builder = auto::Builder::new(TokioExecutor::new());
        let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
        loop {
            tokio::select! {
                _ = &mut serving => return,
                Some(fault) = ordered.recv() => match fault {
                    Fault::GoAway => serving.as_mut().graceful_shutdown(),
                    Fault::Reset => break,
                    _ => {}
                },
            }
        }
    }
    let handle = TcpStream::from_std(handle.into()).unwrap();
    handle.set_zero_linger().unwrap();
}

async fn answer(
    request: Request<Incoming>,
    fault: Option<Fault>,
    tally: Tally,
) -> Result<Response<Streamed>, BoxError> {
    let (head, mut upload) = request.into_parts();
    if let Some(Fault::RejectMidUpload) = fault {
        upload.frame().await;
    } else {
        let received = upload.collect().await?.to_bytes().len();
        if head.headers[LENGTH] != received.to_string() {
            tally.fail("a part of an upload passed for the whole");
        }
    }
    let endless = || chunks(millis(5), repeat(Bytes::from_static(&[0; 16 << 10])));
    let short = || chunks(Duration::ZERO, ["a short body"]);
    let (status, body) = match fault {
        None | Some(Fault::GoAway) => (200, short()),
        Some(Fault::Throttle | Fault::RejectMidUpload) => (429, short()),
        Some(Fault::Unavailable) => (503, short()),
        Some(Fault::Reset | Fault::Stall) => pending().await,
        Some(Fault::StalledRejection) => (429, framed(stream::pending())),
        Some(Fault::EndlessRejection) => (429, endless()),
        Some(Fault::EndlessSuccess) => (200, endless()),
    };
    let response = Response::builder().status(status);
    Ok(response.header("retry-after-ms", 20).body(body)?)
}
