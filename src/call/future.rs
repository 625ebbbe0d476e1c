//! The retry loop. It does the waiting, and [`Call`] makes the decisions.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower::{BoxError, Service};

use super::{Call, Enclosure, Next};
use crate::alarm::Alarm;
use crate::error::Cause;
use crate::governor::Readiness;
use crate::replay::{Drained, Peeked, Redirect};
use crate::runtime::{BoxFuture, Home, PLATFORM, Platform};
use crate::{Error, HttpRequest, HttpResponse, StopReason};

pin_project! {
    /// The future of a call to [`RetryAfter`](crate::RetryAfter). The deadline runs from its first
    /// poll, and dropping it frees all that it holds.
    // `F` and `Res` are parameters because, as projections of `S`, they defeat the inference of
    // `Send` for some bodies.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, Req, F, Res> {
        #[pin]
        stage: Stage<F, Res>,
        alarm: Alarm,
        home: Home,
        inner: S,
        call: Call<Req, Res>,
    }
}

pin_project! {
    #[project = StageProjection]
    enum Stage<F, Res> {
        New,
        // For the governor and the inner service. `Pending` once the latter has made us wait.
        Queued { inner_was: Readiness },
        Sending { #[pin] response: F, enclosure: Enclosure },
        Peeking { body: BoxFuture<Peeked<Res>>, redirect: Redirect },
        Draining { body: BoxFuture<Drained<Res>> },
        BackingOff,
        Done,
    }
}

impl<S, Req, F, Res> ResponseFuture<S, Req, F, Res> {
    #[inline]
    pub(crate) fn new(inner: S, call: Call<Req, Res>) -> Self {
        Self {
            stage: Stage::New,
            alarm: Alarm::default(),
            home: Home::new(),
            inner,
            call,
        }
    }
}

impl<S, Req, F, Res, E> Future for ResponseFuture<S, Req, F, Res>
where
    S: Service<Req, Response = Res, Error = E, Future = F> + Clone,
    F: Future<Output = Result<Res, E>>,
    E: Into<BoxError>,
    Req: HttpRequest,
    Res: HttpResponse,
{
    type Output = Result<Res, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (call, cx) = (
            this.call,
            &mut Context::from_waker(this.home.waker(cx.waker())),
        );
        if PLATFORM == Platform::Web
            && let Some(due) = this.alarm.due()
        {
            call.governor().notice_stall(due);
        }
        let mut started = None;
        loop {
            let next = match this.stage.as_mut().project() {
                StageProjection::New => {
                    started = Some(call.begin());
                    match call.check_options() {
                        Ok(()) => Next::Queue,
                        Err(reason) => call.on_unsendable(reason, Cause::Refused),
                    }
                }
                StageProjection::Queued { inner_was } => {
                    let now = started.take().unwrap_or_else(|| call.clock().now());
                    match this.inner.poll_ready(cx) {
                        // tower forbids using a service after this.
                        Poll::Ready(Err(error)) => {
                            call.on_unsendable(StopReason::NotRetryable, Cause::from(error.into()))
                        }
                        readiness => {
                            let inner = if readiness.is_ready() {
                                Readiness::Ready
                            } else {
                                Readiness::Pending
                            };
                            match call.poll_admit(inner, cx.waker(), now) {
                                Poll::Ready(Ok(())) => {
                                    let (request, enclosure) = call.send(now);
                                    let response = this.inner.call(request);
                                    this.stage.set(Stage::Sending {
                                        response,
                                        enclosure,
                                    });
                                    continue;
                                }
                                Poll::Ready(Err(reason)) => call.on_refusal(reason),
                                Poll::Pending => {
                                    if inner == Readiness::Pending {
                                        *inner_was = Readiness::Pending;
                                    } else if *inner_was == Readiness::Ready
                                        || call.faces_a_long_wait(now)
                                    {
                                        // Hand back whatever `poll_ready` reserved.
                                        *this.inner = this.inner.clone();
                                    }
                                    ready!(call.poll_patience(this.alarm, cx));
                                    call.on_refusal(StopReason::Deadline)
                                }
                            }
                        }
                    }
                }
                StageProjection::Sending {
                    response,
                    enclosure,
                } => match enclosure.around(|| response.poll(cx)) {
                    Poll::Ready(Ok(response)) => call.on_response(response),
                    Poll::Ready(Err(error)) => call.on_error(error.into()),
                    Poll::Pending => {
                        ready!(call.poll_attempt_deadline(this.alarm, cx));
                        // End the attempt before its permit is given to another.
                        this.stage.set(Stage::Done);
                        call.on_timeout()
                    }
                },
                StageProjection::Peeking { body, redirect } => {
                    call.on_peeked(ready!(body.as_mut().poll(cx)), *redirect)
                }
                StageProjection::Draining { body } => {
                    call.on_drained(ready!(body.as_mut().poll(cx)))
                }
                StageProjection::BackingOff => match ready!(call.poll_backoff(this.alarm, cx)) {
                    Ok(()) => Next::Queue,
                    Err(reason) => call.on_refusal(reason),
                },
                StageProjection::Done => panic!("`ResponseFuture` polled after completion"),
            };
            call.describe_if_asked();
            if PLATFORM == Platform::Web {
                // An alarm that nothing polls any more would seem to be late.
                *this.alarm = Alarm::Unset;
            }
            this.stage.set(match next {
                Next::Queue => Stage::Queued {
                    inner_was: Readiness::Ready,
                },
                Next::Peek(body, redirect) => Stage::Peeking { body, redirect },
                Next::Drain(body) => Stage::Draining { body },
                Next::BackOff => Stage::BackingOff,
                Next::Finish(result) => {
                    this.stage.set(Stage::Done);
                    return Poll::Ready(result);
                }
            });
        }
    }
}

impl<S, Req, F, Res> fmt::Debug for ResponseFuture<S, Req, F, Res> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
