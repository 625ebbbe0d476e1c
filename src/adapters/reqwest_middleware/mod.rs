mod extended;

use std::sync::{Mutex, PoisonError};

use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Error, Middleware, Next, Result};
use tower::{BoxError, service_fn};

use self::extended::Extended;
use crate::call::Call;
use crate::error::Cause;
use crate::replay::Inner;
use crate::{Outcome, RequestOptions, ResponseFuture, RetryAfterLayer};

/// Reads [`RequestOptions`] from the middleware's extensions.
///
/// An error from beneath is passed on as it came, with the [`Outcome`] left in the
/// extensions. Any other is an `Error::Middleware` that downcasts to [`Error`](crate::Error).
///
/// On the web a response has no extensions, so its `Outcome` and `Charge` are left there too.
#[cfg_attr(not(target_arch = "wasm32"), async_trait::async_trait)]
#[cfg_attr(target_arch = "wasm32", async_trait::async_trait(?Send))]
impl Middleware for RetryAfterLayer {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        let options = extensions
            .get::<RequestOptions>()
            .cloned()
            .unwrap_or_default();
        let lender = Mutex::new(Some(extensions));
        let attempt = |request| {
            let (next, mut loan) = (next.clone(), Loan::take(&lender));
            async move {
                let extensions = loan.extensions();
                extensions.remove::<Outcome>();
                match next.run(request, extensions).await {
                    Ok(response) => Ok(Extended::new(response, extensions.remove())),
                    Err(error) => Err(with_outcome(error, extensions.remove())),
                }
            }
        };
        let result = ResponseFuture::new(
            service_fn(attempt),
            Call::new(self.clone(), request, options, Inner::Other),
        )
        .await;
        match result {
            Ok(response) => {
                Ok(response.finish(|more| Loan::take(&lender).extensions().extend(more)))
            }
            Err(error) => {
                Loan::take(&lender).extensions().insert(*error.outcome());
                Err(error.downcast().unwrap_or_else(Error::middleware))
            }
        }
    }
}

type Lender<'a> = Mutex<Option<&'a mut Extensions>>;

/// Lends the middleware's extensions to one attempt after another, which a `Service` cannot do.
struct Loan<'a, 'b> {
    lender: &'a Lender<'b>,
    extensions: Option<&'b mut Extensions>,
}

impl<'a, 'b> Loan<'a, 'b> {
    fn take(lender: &'a Lender<'b>) -> Self {
        let extensions = lender.lock().unwrap_or_else(PoisonError::into_inner).take();
        Self { lender, extensions }
    }

    fn extensions(&mut self) -> &mut Extensions {
        self.extensions
            .as_mut()
            .expect("an attempt is dropped before the next begins")
    }
}

impl Drop for Loan<'_, '_> {
    fn drop(&mut self) {
        *self.lender.lock().unwrap_or_else(PoisonError::into_inner) = self.extensions.take();
    }
}

/// Joins an error to the outcome that a layer beneath left for it, so that it is not retried anew.
fn with_outcome(error: Error, outcome: Option<Outcome>) -> BoxError {
    match outcome.and_then(|outcome| Some((outcome.reason?, outcome))) {
        Some((reason, outcome)) => {
            crate::Error::new(reason, outcome, Cause::from(BoxError::from(error))).into()
        }
        None => error.into(),
    }
}

/// reqwest's own error, even if other middleware has wrapped it.
pub(super) fn client_error(error: &mut Error) -> Option<&mut reqwest::Error> {
    match error {
        Error::Reqwest(error) => Some(error),
        Error::Middleware(error) => match error.is::<Error>() {
            true => client_error(error.downcast_mut()?),
            false => error.downcast_mut(),
        },
    }
}
