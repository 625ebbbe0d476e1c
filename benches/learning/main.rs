//! The learner and its peers against simulated limiters, in virtual time. Takes about six minutes.
//!
//! ```text
//! cargo bench --all-features --bench learning [-- named|draws|harm]
//! ```

mod draws;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use tower::BoxError;
use tower::util::MapErr;
use tower_retry_after::testing::Hint;

use support::harm::{self, Check};
use support::peers::{PEERS, Peer};
use support::recurring;
use support::sim::{self, Scenario, Transport, secs};
use support::table::{heading, mark};
use support::targets::{Cell, HINTS, Ideals, Tally, named_rows};

const SEEDS: u64 = 20;
/// With random 503s the last job's backoff decides the time, so it varies far more.
const NOISY_SEEDS: u64 = 100;
/// A short cap finishes sooner and a long one loses fewer jobs, so peers are tried with both.
const PEER_BACKOFF_CAPS: [Duration; 2] = [secs(2), secs(60)];

#[derive(Parser)]
struct Arguments {
    /// The tables to print.
    #[arg(default_values = ["named", "draws", "harm"])]
    sections: Vec<Section>,
    /// How long to keep drawing random scenarios.
    #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
    draw_for: Duration,
    /// The seed of the first draw. The learner was tuned on seeds below 10,000 only.
    #[arg(long, default_value_t = 10_000)]
    first_draw: u64,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Section {
    Named,
    Draws,
    Harm,
}

fn main() {
    let arguments = Arguments::parse();
    for section in arguments.sections {
        match section {
            Section::Named => print_named(),
            Section::Draws => draws::print(arguments.first_draw, arguments.draw_for),
            Section::Harm => print_harm(),
        }
    }
}

fn hint_name(hint: Hint) -> &'static str {
    match hint {
        Hint::RetryAfter => "Retry-After",
        Hint::None => "no hint",
        _ => "quota headers",
    }
}

/// The peer's fastest result, and the other too if that lost fewer jobs.
fn peer_cell(peer: Peer, scenario: &Scenario, ideals: &Ideals, ours: &Tally) -> String {
    let mut tallies = PEER_BACKOFF_CAPS.map(|cap| {
        ideals.tally(scenario, |scenario, seed| {
            let client =
                |server| (peer.wrap)(Transport::new(MapErr::new(server, BoxError::from)), cap);
            sim::run(
                scenario.server(seed),
                scenario.jobs,
                scenario.workers,
                client,
            )
        })
    });
    tallies.sort_by(|a, b| a.mean().time.total_cmp(&b.mean().time));
    let show = |theirs: &Tally| {
        let faster = theirs.failed == 0 && theirs.mean().time < ours.mean().time;
        format!("{theirs}{}", if faster { " (faster)" } else { "" })
    };
    let [quick, slow] = &tallies;
    if slow.failed < quick.failed {
        format!("{}; or {}", show(quick), show(slow))
    } else {
        show(quick)
    }
}

fn print_named() {
    let legend = format!(
        "Rejected attempts as % of jobs / time over ideal, the mean of {SEEDS} seeds. Failed jobs are \
         the total. Each peer has the quicker of its backoff caps, {PEER_BACKOFF_CAPS:?}, and the other \
         too if that lost fewer jobs. It is marked faster if it took less time and lost no job."
    );
    let mut columns = vec!["Server (jobs)", "Hint", "Target", "tower-retry-after"];
    columns.extend(PEERS.map(|peer| peer.name));
    heading("Named servers", &legend, &columns);
    for (name, cells) in named_rows() {
        let ideals = Ideals::of(&cells[0].scenario, SEEDS);
        for Cell { scenario, target } in cells {
            let ours = ideals.tally(&scenario, Scenario::run_default_layer);
            let peers = PEERS.map(|peer| peer_cell(peer, &scenario, &ideals, &ours));
            let (jobs, hint, mark) = (
                scenario.jobs,
                hint_name(scenario.hint),
                mark(ours.meets(target)),
            );
            println!(
                "| {name} ({jobs}) | {hint} | {target} | {ours}{mark} | {} |",
                peers.join(" | ")
            );
        }
    }
}

fn print_checks(situation: &str, checks: Vec<Check>) {
    for check in checks {
        let (
            Check {
                what,
                measured,
                most,
            },
            mark,
        ) = (&check, mark(check.is_met()));
        let measured = (measured * 1000.0).round() / 1000.0;
        println!("| {situation} | {what} | {most} | {measured}{mark} |");
    }
}

fn print_harm() {
    let legend = format!(
        "{SEEDS} seeds, or {NOISY_SEEDS} for random 503s. Counts are totals, and the rest are means."
    );
    heading(
        "Doing no harm",
        &legend,
        &["Situation", "Measure", "At most", "Measured"],
    );
    for jobs in [3000, 20_000] {
        print_checks(
            &format!("no limit, {jobs} jobs"),
            harm::without_a_limit(jobs, SEEDS),
        );
        for percent in [1, 5] {
            let checks = harm::with_random_503s(f64::from(percent) / 100.0, jobs, NOISY_SEEDS);
            print_checks(&format!("{percent}% random 503s, {jobs} jobs"), checks);
        }
    }
    print_checks("a 20 s outage", harm::through_an_outage(SEEDS));
    let by_hint = |situation: &str, hints: &[Hint], measure: fn(Hint, u64) -> Vec<Check>| {
        for &hint in hints {
            print_checks(
                &format!("{situation}, {}", hint_name(hint)),
                measure(hint, SEEDS),
            );
        }
    };
    by_hint(
        "the limit halves, then doubles",
        &HINTS,
        harm::with_a_limit_that_halves_and_doubles,
    );
    by_hint("after ten idle minutes", &HINTS, harm::after_an_idle_spell);
    let bare_or_not = [Hint::RetryAfter, Hint::None];
    by_hint(
        "one URL is always refused",
        &bare_or_not,
        harm::with_one_refused_url,
    );
    by_hint(
        "a batch after a few calls",
        &bare_or_not,
        recurring::after_a_few_calls,
    );
    by_hint(
        "a batch that recurs",
        &bare_or_not,
        recurring::with_a_batch_that_recurs,
    );
    by_hint("four clients", &HINTS, harm::with_four_clients);
    for hint in bare_or_not {
        let parts = recurring::with_one_busy_object(hint, SEEDS);
        for (part, checks) in ["its first batch", "its later batches"]
            .into_iter()
            .zip(parts)
        {
            print_checks(
                &format!("one busy channel, {part}, {}", hint_name(hint)),
                checks,
            );
        }
    }
}
