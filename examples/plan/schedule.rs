//! `plan schedule`.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;
use tower_retry_after::plan::{Chance, Schedule};
use tower_retry_after::{Backoff, Jitter};

use crate::Report;
use crate::units::{self, parse_duration, text};

/// Each retry is a row of the output.
const MAX_ROWS: u32 = 10_000;
const BAR_WIDTH: f64 = 32.0;

/// The layer's deadline when none is set.
const DEFAULT_DEADLINE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
pub struct Args {
    /// The first retry's window
    #[arg(long, default_value = "1s", value_parser = parse_duration, allow_hyphen_values = true)]
    base: Duration,
    /// The largest window
    #[arg(long, default_value = "8s", value_parser = parse_duration, allow_hyphen_values = true)]
    cap: Duration,
    /// How many retries follow the first attempt
    #[arg(long, default_value_t = 4, allow_negative_numbers = true)]
    retries: u32,
    /// How a wait is drawn from its window: full, equal or none
    #[arg(long, default_value = "full", value_parser = parse_jitter)]
    jitter: Jitter,
    /// Say whether the client gives up before a server's window of this length resets
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    window: Option<Duration>,
    /// Say whether the waits run past this deadline
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    deadline: Option<Duration>,
}

fn parse_jitter(text: &str) -> anyhow::Result<Jitter> {
    Ok(match text.trim().to_lowercase().as_str() {
        "full" => Jitter::Full,
        "equal" => Jitter::Equal,
        "none" => Jitter::None,
        _ => bail!("expected full, equal or none"),
    })
}

pub fn report(args: &Args) -> anyhow::Result<Report> {
    ensure!(
        args.retries <= MAX_ROWS,
        "invalid `retries`: at most {MAX_ROWS} can be listed"
    );
    let backoff = Backoff::default()
        .base(args.base)
        .cap(args.cap)
        .jitter(args.jitter);
    let schedule = Schedule::new(backoff, args.retries)?;
    let code = builder_code(args);

    let waits = schedule.waits().map(|wait| {
        json!({"shortest_ms": units::json(*wait.start()), "longest_ms": units::json(*wait.end())})
    });
    let mut json = json!({
        "waits": waits.collect::<Vec<_>>(),
        "best_case_ms": units::json(schedule.best_case()),
        "worst_case_ms": units::json(schedule.worst_case()),
        "code": code,
    });

    let mut lines = table(&schedule, *backoff.range(args.retries).end());
    lines.push(String::new());
    let (worst, best) = (text(schedule.worst_case()), text(schedule.best_case()));
    lines.push(format!(
        "Worst case: {worst} of waiting. Best case: {best}."
    ));
    if let Some(window) = args.window {
        let (name, verb) = words(schedule.gives_up_within(window));
        json["gives_up_before_window"] = name.into();
        lines.push(format!(
            "The client {verb} give up before a window of {} resets.",
            text(window)
        ));
    }
    if let Some(deadline) = args.deadline {
        let (name, verb) = words(schedule.runs_past(deadline));
        json["runs_past_deadline"] = name.into();
        lines.push(format!(
            "The waits {verb} run past the deadline of {}.",
            text(deadline)
        ));
    } else if let chance @ (Chance::Sometimes | Chance::Always) =
        schedule.runs_past(DEFAULT_DEADLINE)
    {
        let (_, verb) = words(chance);
        lines.push(format!(
            "The waits {verb} run past the layer's default deadline of {}.",
            text(DEFAULT_DEADLINE)
        ));
    }
    lines.extend([String::new(), code]);
    Ok(Report { lines, json })
}

/// The name for JSON, and the verb for a sentence.
fn words(chance: Chance) -> (&'static str, &'static str) {
    match chance {
        Chance::Never => ("never", "will not"),
        Chance::Sometimes => ("sometimes", "may"),
        Chance::Always => ("always", "will"),
    }
}

fn table(schedule: &Schedule, longest: Duration) -> Vec<String> {
    let cells = schedule
        .waits()
        .flat_map(|wait| [*wait.start(), *wait.end()]);
    let width = cells
        .map(|cell| text(cell).len())
        .fold("shortest".len(), usize::max);
    let header = format!(
        "retry  {:>width$}  {:>width$}  █ always waited  ░ jitter",
        "shortest", "longest"
    );
    let rows = schedule.waits().zip(1..).map(|(wait, retry)| {
        let (start, end) = (text(*wait.start()), text(*wait.end()));
        format!(
            "{retry:>5}  {start:>width$}  {end:>width$}  {}",
            bar(&wait, longest)
        )
    });
    [header].into_iter().chain(rows).collect()
}

fn bar(wait: &RangeInclusive<Duration>, longest: Duration) -> String {
    let cells = |time: &Duration| (time.div_duration_f64(longest) * BAR_WIDTH).ceil() as usize;
    let (certain, possible) = (cells(wait.start()), cells(wait.end()));
    "█".repeat(certain) + &"░".repeat(possible - certain)
}

fn builder_code(args: &Args) -> String {
    let Args {
        retries, jitter, ..
    } = args;
    let (base, cap) = (units::code(args.base), units::code(args.cap));
    let deadline = args.deadline.map(units::code);
    let deadline = deadline.map_or(String::new(), |code| format!("\n    .deadline({code})"));
    format!(
        "let backoff = Backoff::default()
    .base({base})
    .cap({cap})
    .jitter(Jitter::{jitter:?});
let layer = RetryAfterLayer::builder()
    .backoff(backoff)
    .max_retries({retries}){deadline}
    .build()?;"
    )
}
