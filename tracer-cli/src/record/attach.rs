//! Becomes the collector of a run that has none.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tracer_rt::settings::{BLOCKS_FILE, RINGS_FILE};

use crate::binary::Search;
use crate::collect::{Collector, Mode, Rings};
use crate::kernel::{MISSING_WHEN_UNOBSERVED, Observer, ObserverConfig, Tracee};
use crate::open;
use crate::os::{self, Signals};
use crate::text::{self, quoted};
use crate::trace::directory::Writer;
use crate::trace::{Record, Stored};

/// Drains the rings of `trace` into it until `duration` is over, the user interrupts, or the program ends.
///
/// What is wished for is observed in the process that is given with it.
pub fn attach(
    trace: &Path,
    observer_config: Option<(&ObserverConfig, u32)>,
    duration: Option<Duration>,
    mut search: Search,
    say: &dyn Fn(&str),
) -> Result<()> {
    let rings = take_over(trace).with_context(|| format!("cannot attach to {}", quoted(trace)))?;
    let _watch = open::watch_processes(trace, None, &mut search);
    let observer = observer_config
        .map(|(observer_config, pid)| Observer::new(observer_config, Tracee::Process(pid), &search))
        .transpose()?;
    os::survive_file_size_limit();
    let Stored { trace: so_far, len, .. } = Stored::read(trace, true)?;
    let mut writer = match len {
        Some(len) => Writer::resume(trace, len)?,
        None => Writer::create(trace)?,
    };
    os::copy_owner(&trace.join(RINGS_FILE), &trace.join(BLOCKS_FILE));
    if so_far.run.id == 0 {
        writer.append([Record::Run(rings.run())])?;
    }

    let signals = Signals::catch(&rings.region().header().collector.asleep);
    let mut collector =
        Collector::new(&rings, &so_far, writer, Mode::Everything { drops: false }, &search, None, say);
    if let Some((observer_config, _)) = observer_config {
        super::observe(&mut collector, observer, observer_config, None);
        collector.status.warn(format!(
            "`attach` with --probe or --sched only watched from {} until it let go; at other times, {MISSING_WHEN_UNOBSERVED}",
            text::moment(rings.now())
        ));
        collector.store_status();
    }
    let (resumed, start) = (rings.resume_for_now(), Instant::now());
    say(if duration.is_some() { "attached" } else { "attached; Ctrl-C lets go" });
    let is_running = || rings.has_writers() || rings.expects_program(super::JOIN_TIME);
    collector.run(Duration::from_millis(10), || {
        signals.take_interrupt()
            || duration.is_some_and(|duration| start.elapsed() >= duration)
            || !is_running()
    });
    if is_running() {
        drop(resumed);
        collector.detach();
    } else {
        collector.finish(trace);
    }
    Ok(())
}

fn take_over(trace: &Path) -> Result<Rings> {
    open::check_is_trace(trace)?;
    match Rings::open(trace, true)? {
        Some(rings) if !rings.become_collector() => {
            bail!("it has a collector already; read it as it is, or stop that one first")
        }
        Some(rings) if rings.has_writers() => Ok(rings),
        _ => bail!("no program is writing to it any more; it can be read as it is"),
    }
}
