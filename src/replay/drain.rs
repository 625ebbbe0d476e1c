//! Reads a rejected body, within limits of bytes and time.

use std::future::poll_fn;
use std::ops::ControlFlow;
use std::time::Duration;

use http::{Response, Version};
use http_body::Body;

use super::response::HttpResponse;
use super::resumed::{Resumed, dismantle, rewrap};
use crate::runtime::{Instant, consume_budget, run_until};
use crate::signal::{PREFIX_BYTES, Portion};

/// What a frame counts for at least, so that an endless run of empty frames ends.
const MIN_FRAME_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DrainLimits {
    pub(crate) bytes: usize,
    pub(crate) time: Duration,
}

impl Default for DrainLimits {
    fn default() -> Self {
        // Beyond these, a new connection is cheaper than saving the old one.
        Self {
            bytes: 2 << 20,
            time: Duration::from_secs(1),
        }
    }
}

/// A whole response, and a copy of the start of its body.
pub(crate) struct Peeked<Res> {
    pub(crate) response: Res,
    pub(crate) prefix: Vec<u8>,
    pub(crate) seen: Portion,
}

pub(crate) enum Drained<Res> {
    /// The body was short enough to keep, or was left unread, so the response can still be given to the caller.
    Kept(Res),
    /// The body is gone, but for its start.
    Consumed(Response<Vec<u8>>),
}

/// Reads the start of the body, for as long as it `may_tell` something, and puts it back. Reads
/// nothing if it could not be put back.
pub(crate) async fn peek<Res: HttpResponse>(
    response: Res,
    until: Instant,
    may_tell: impl Fn(&[u8]) -> bool,
) -> Peeked<Res> {
    let (response, rewrap) = match dismantle(response) {
        Ok(parts) => parts,
        Err(response) => {
            return Peeked {
                response,
                prefix: Vec::new(),
                seen: Portion::Start,
            };
        }
    };
    let mut response = response.map(Resumed::new);
    let prefix = read_prefix(response.body_mut(), PREFIX_BYTES, until, may_tell).await;
    let has_ended = !response.body().has_rest() && response.body().ahead.iter().all(Result::is_ok);
    Peeked {
        response: Res::from_http(response.map(rewrap)),
        seen: match has_ended && prefix.len() < PREFIX_BYTES {
            true => Portion::Whole,
            false => Portion::Start,
        },
        prefix,
    }
}

/// Reads the body to its end, so that its connection can be used again.
pub(crate) async fn drain<Res: HttpResponse>(
    response: Res,
    max_bytes: usize,
    until: Instant,
) -> Drained<Res> {
    let mut response = match response.into_http() {
        Ok(response) => response.map(Resumed::new),
        Err(response) => return Drained::Kept(response),
    };
    let prefix = read_prefix(
        response.body_mut(),
        PREFIX_BYTES.min(max_bytes),
        until,
        |_| true,
    )
    .await;
    if let Some(rewrap) = rewrap().filter(|_| !response.body().has_rest()) {
        return Drained::Kept(Res::from_http(response.map(rewrap)));
    }
    // Later versions of HTTP reset the stream and keep the connection.
    if response.version() <= Version::HTTP_11 {
        read(
            response.body_mut(),
            max_bytes.saturating_sub(prefix.len()),
            until,
            |body| {
                body.ahead.clear();
                ControlFlow::Continue(())
            },
        )
        .await;
    }
    Drained::Consumed(response.map(|_| prefix))
}

async fn read_prefix<B: Body>(
    body: &mut Resumed<B>,
    max_bytes: usize,
    until: Instant,
    may_tell: impl Fn(&[u8]) -> bool,
) -> Vec<u8> {
    let mut prefix = Vec::new();
    let copy = &mut prefix;
    read(body, max_bytes, until, move |body| {
        let frame = body.ahead.back().and_then(|item| item.as_ref().ok());
        if let Some(data) = frame.and_then(|frame| frame.data_ref()) {
            copy.extend_from_slice(&data[..data.len().min(max_bytes - copy.len())]);
        }
        match may_tell(copy) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })
    .await;
    prefix
}

async fn read<B: Body>(
    body: &mut Resumed<B>,
    mut bytes_left: usize,
    until: Instant,
    mut after_frame: impl FnMut(&mut Resumed<B>) -> ControlFlow<()>,
) {
    let frames = async {
        while bytes_left > 0 {
            let Some(item) = poll_fn(|cx| body.poll_rest(cx)).await else {
                break;
            };
            let bytes = item
                .as_ref()
                .ok()
                .and_then(|frame| frame.data_ref())
                .map_or(0, |data| data.len());
            bytes_left = bytes_left.saturating_sub(bytes.max(MIN_FRAME_BYTES));
            body.ahead.push_back(item);
            if after_frame(body).is_break() {
                break;
            }
            consume_budget().await;
        }
    };
    run_until(until, frames).await;
}
