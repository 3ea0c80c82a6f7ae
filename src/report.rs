//! What goes to standard error: the progress bar on a terminal, warnings, and the closing figures.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use viewmill::Engine;

use crate::logging::say;

const REDRAW: Duration = Duration::from_millis(100);

pub struct Report {
    engine: Engine,
    started: Instant,
    bar: ProgressBar,
    stop: SyncSender<()>,
    thread: JoinHandle<()>,
}

/// Moves the warnings that the engine has gathered to the log.
pub fn log_warnings(engine: &Engine) {
    for warning in engine.warnings() {
        tracing::warn!("{warning}");
    }
}

impl Report {
    pub fn start(engine: Engine) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {msg}")
            .expect("the template is valid");
        // It draws nothing unless standard error is a terminal.
        let bar = ProgressBar::no_length().with_style(style);
        let ((stop, stopped), watched, shown) = (sync_channel(1), engine.clone(), bar.clone());
        let thread = std::thread::spawn(move || {
            while stopped.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
                let stats = watched.stats();
                if stats.found_bytes > 0 {
                    shown.set_length(stats.found_bytes);
                    shown.set_position(stats.read_bytes);
                    shown.set_message(format!("{} records", HumanCount(stats.records)));
                }
            }
        });
        Self { engine, started: Instant::now(), bar, stop, thread }
    }

    /// Takes the bar away while `print` writes.
    pub fn pause<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(|| {
            log_warnings(&self.engine);
            print()
        })
    }

    pub fn finish(self, with_stats: bool) {
        let (seconds, stats) = (self.started.elapsed().as_secs_f64(), self.engine.stats());
        drop(self.stop);
        let _ = self.thread.join();
        self.bar.finish_and_clear();
        log_warnings(&self.engine);
        if stats.skipped_records > 0 {
            let plural = if stats.skipped_records == 1 { "" } else { "s" };
            tracing::warn!("skipped {} bad record{plural}", stats.skipped_records);
        }
        if with_stats {
            let [median, p99, longest] =
                [0.5, 0.99, 1.0].map(|fraction| stats.epoch_latency(fraction).as_secs_f64() * 1e3);
            let peak = peak_bytes()
                .map_or("not known on this system".into(), |bytes| HumanBytes(bytes).to_string());
            say(&format!(
                "records: {}\nepochs: {}\nseconds: {seconds:.3}",
                stats.records, stats.epochs
            ));
            say(&format!("records a second: {:.0}", stats.records as f64 / seconds));
            say(&format!(
                "epoch latency: p50 {median:.3} ms, p99 {p99:.3} ms, max {longest:.3} ms"
            ));
            say(&format!("peak memory: {peak}"));
        }
    }
}

/// How far the data folder has been read: a bar on a terminal, and elsewhere a line each second.
pub struct Recovery {
    name: String,
    bar: ProgressBar,
}

impl Recovery {
    pub fn start(folder: &Path) -> Self {
        let style = ProgressStyle::with_template("recovering {wide_bar} {bytes}/{total_bytes}")
            .expect("the template is valid");
        Self { name: folder.display().to_string(), bar: ProgressBar::no_length().with_style(style) }
    }

    pub fn listener(&self) -> impl Fn(u64, u64) + Send + Sync + 'static {
        let (name, bar, last_second) = (self.name.clone(), self.bar.clone(), AtomicU64::new(0));
        move |read, total| {
            bar.set_length(total);
            bar.set_position(read);
            let second = bar.elapsed().as_secs();
            if bar.is_hidden() && last_second.swap(second, Ordering::Relaxed) < second {
                tracing::info!("recovering {name}: {} of {}", HumanBytes(read), HumanBytes(total));
            }
        }
    }

    pub fn finish(self, has_succeeded: bool) {
        let (bytes, seconds) = (self.bar.position(), self.bar.elapsed().as_secs_f64());
        self.bar.finish_and_clear();
        if has_succeeded && bytes > 0 {
            tracing::info!("recovered {} from {} in {seconds:.2} s", HumanBytes(bytes), self.name);
        }
    }
}

/// Not `getrusage`, whose figure starts from the peak of the parent process.
fn peak_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}
