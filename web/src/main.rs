//! Serves the page on one loopback port, and a rate-limited API on another.

mod bundle;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use axum::Router;
use axum::routing::get;
use clap::Parser;
use tokio::net::TcpListener;
use tower_http::cors::{Any, CorsLayer};
use tower_http::services::{ServeDir, ServeFile};
use tower_retry_after::server::ThrottleLayer;
use tower_retry_after::{ConfigError, Rate};

use self::bundle::{Modules, bundle};

/// Builds the page, and serves it on loopback until interrupted.
#[derive(Parser)]
struct Args {
    /// What the API allows
    #[arg(long, default_value = "100/s burst 20")]
    rate: Rate,
    /// Only builds these into `pkg`
    #[arg(long)]
    build: Option<Modules>,
    /// The folder of another Rust to build the page with, where rustup cannot add the target
    #[arg(long, env)]
    wasm_toolchain: Option<PathBuf>,
}

/// The same API four times, each showing a page less of its limit.
fn api(rate: Rate) -> Result<Router, ConfigError> {
    let jobs = || Router::new().route("/jobs/{id}", get(async || "done"));
    let cors = || CorsLayer::new().allow_origin(Any);
    let throttle = || ThrottleLayer::builder(rate);
    let advertised = throttle().expose_headers().build()?;
    let exposed = throttle()
        .expose_headers()
        .fields_on_rejections_only()
        .build()?;
    Ok(Router::new()
        .nest("/advertised", jobs().layer(advertised).layer(cors()))
        .nest("/exposed", jobs().layer(exposed).layer(cors()))
        .nest("/hidden", jobs().layer(throttle().build()?).layer(cors()))
        // The throttle is outermost, so its 429s have no CORS headers.
        .nest("/masked", jobs().layer(cors()).layer(throttle().build()?)))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Args {
        rate,
        build,
        wasm_toolchain,
    } = Args::parse();
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    bundle(
        root,
        build.unwrap_or(Modules::Page),
        wasm_toolchain.as_deref(),
    )?;
    if build.is_some() {
        return Ok(());
    }

    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (page_socket, api_socket) = (bind().await?, bind().await?);
    let api_origin = format!("http://{}", api_socket.local_addr()?);
    let page = Router::new()
        .route_service("/", ServeFile::new(root.join("index.html")))
        .route("/api-origin", get(api_origin))
        .nest_service("/pkg", ServeDir::new(root.join("pkg")));
    let api = api(rate)?.into_make_service_with_connect_info::<SocketAddr>();

    println!(
        "The API allows {rate}. Open http://{}/",
        page_socket.local_addr()?
    );
    tokio::try_join!(axum::serve(page_socket, page), axum::serve(api_socket, api))?;
    Ok(())
}
