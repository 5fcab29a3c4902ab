//! The traces of an LTTng session as one run, and what to tell the user of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::blocks::Blocks;
use super::calls::Calls;
use super::fields::Kind;
use super::folder::Source;
use super::functions::Functions;
use super::packets::Index;
use super::survey::FirstPass;
use crate::binary::Search;
use crate::text::{counted, quoted};
use crate::trace::caveats::LTTNG_DISCARDED;
use crate::trace::{Record, Run, Status};

const ENABLE_CALLS: &str = "`lttng enable-event --userspace 'lttng_ust_cyg_profile*'`";
const ENABLE_STATE: &str = "`lttng enable-event --userspace 'lttng_ust_statedump:*,lttng_ust_lib:*'`";
const ADD_CONTEXT: &str = "`lttng add-context --userspace --type=vpid --type=vtid --type=procname`";
const BLOCK: &str = "`lttng enable-channel --userspace --subbuf-size=4M --blocking-timeout=inf NAME`";

pub struct Session<'a> {
    /// The traces that have function events.
    traces: Vec<(Index<'a>, FirstPass)>,
    run: Run,
    status: Status,
}

impl<'a> Session<'a> {
    /// Reads the traces once. Whatever makes them unfit is an error here, before anything is written.
    pub fn survey(sources: &'a [Source]) -> Result<Session<'a>> {
        let mut traces = Vec::new();
        for source in sources {
            let declares =
                |kind: fn(Kind) -> bool| source.layout.channels.values().any(|it| it.declares(kind));
            ensure!(
                declares(Kind::is_entry) == declares(Kind::is_exit),
                "it has only one of func_entry and func_exit; enable both with {ENABLE_CALLS}"
            );
            if declares(Kind::is_entry) {
                let index = Index::new(source)?;
                let survey = FirstPass::new(&index)?;
                traces.push((index, survey));
            }
        }
        let mut status = Status { finished: true, ..Status::default() };
        warnings(&traces).into_iter().for_each(|warning| status.warn(warning));
        let first = traces.iter().filter_map(|(index, survey)| Some((survey.start?, index.source)));
        let Some((zero, source)) = first.min_by_key(|(start, _)| *start) else {
            if traces.iter().any(|(_, survey)| survey.threads.without_thread > 0) {
                bail!(
                    "its events do not say which thread they are of; before `lttng start`, run {ADD_CONTEXT}"
                );
            }
            status
                .warnings
                .first()
                .map_or(Ok(()), |warning| bail!("it has no function event that can be read: {warning}"))?;
            bail!(
                "it has no function events; run {ENABLE_CALLS}, and start a program that was compiled with \
                 -finstrument-functions under `tracer-cli record --lttng` or LD_PRELOAD=liblttng-ust-cyg-profile.so.1"
            );
        };
        let run = Run {
            id: tracer_rt::log::hash(source.uuid.iter().flat_map(|uuid| uuid.bytes())) ^ zero,
            start_ns: zero.saturating_sub_signed(source.clock.offset_ns),
            start_wall_ns: zero,
            host: source.setting("hostname").into(),
            ..Run::default()
        };
        Ok(Session { traces, run, status })
    }

    pub fn write(self, search: &Search, blocks: &mut Blocks) -> Result<()> {
        let Session { traces, run, mut status } = self;
        let (zero, mut functions, mut first_image) = (run.start_wall_ns, Functions::new(search), 0);
        blocks.store(vec![Record::Run(run)])?;
        for (index, survey) in &traces {
            let calls = Calls { blocks, functions: &mut functions, survey, zero, first_image };
            status.lost =
                status.lost.saturating_add(calls.write(index).context("the second reading failed")?);
            first_image += survey.mappings.len();
        }
        if functions.has_unmapped {
            status.warn(format!(
                "some functions are in no binary that the trace lists; for libraries from dlopen, preload \
                 liblttng-ust-dl.so.1 and run {ENABLE_STATE}"
            ));
        }
        blocks.store(vec![Record::Status(status.into())])
    }
}

fn warnings(traces: &[(Index, FirstPass)]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut say = |of: &dyn Fn(&FirstPass) -> u64, text: &dyn Fn(u64) -> String| {
        let sum = traces.iter().fold(0, |sum: u64, (_, survey)| sum.saturating_add(of(survey)));
        warnings.extend((sum > 0).then(|| text(sum)));
    };
    let damaged = traces
        .iter()
        .flat_map(|(index, survey)| survey.damaged_files.iter().map(|&it| &index.source.files[it]));
    let damaged: BTreeSet<_> = damaged.collect();
    say(&|survey| survey.damaged_files.len() as u64, &|_| {
        let (first, files) =
            (damaged.first().map_or(String::new(), |it| quoted(it)), counted(damaged.len() as u64, "file"));
        format!(
            "parts of {files}, such as {first}, are damaged, cut short or not CTF; the events there are left out"
        )
    });
    say(&|survey| survey.discarded, &|events| {
        let events = counted(events, "event");
        format!(
            "{LTTNG_DISCARDED} {events}; to keep all, use {BLOCK} and start the program with LTTNG_UST_ALLOW_BLOCKING=1"
        )
    });
    say(&|survey| survey.missing_packets, &|packets| {
        format!(
            "the trace lacks {}, overwritten or deleted, whose events were never counted",
            counted(packets, "packet")
        )
    });
    say(&|survey| survey.cuts, &|cuts| {
        format!(
            "stacks are cut in {} where events may be missing, and the time there is left out. If the session is \
             still running, run `lttng stop` first",
            counted(cuts, "place")
        )
    });
    say(&|survey| survey.threads.without_thread, &|events| {
        format!("{} without a thread id are left out; run {ADD_CONTEXT}", counted(events, "function event"))
    });
    say(&|survey| survey.threads.repeated, &|events| {
        format!("{} in a second channel of their thread are left out", counted(events, "function event"))
    });
    say(&|survey| survey.threads.lacks_pids.into(), &|_| {
        format!("the events have no process id, so all threads show in process 0; run {ADD_CONTEXT}")
    });
    let undumped = |survey: &FirstPass| {
        let images = survey.threads.threads.iter().map(|thread| thread.image);
        images.filter(|&image| survey.mappings[image].is_empty()).collect::<BTreeSet<_>>().len() as u64
    };
    say(&undumped, &|processes| {
        format!(
            "there is no state dump for {}, so functions have no names; run {ENABLE_STATE}, and before a snapshot \
             `lttng regenerate statedump`",
            counted(processes, "process")
        )
    });
    let sessions =
        traces.iter().map(|(index, _)| ["hostname", "trace_name"].map(|key| index.source.setting(key)));
    if let sessions @ 2.. = sessions.collect::<BTreeSet<_>>().len() {
        warnings.push(format!("this joins {sessions} sessions; name the folder of one to keep them apart"));
    }
    warnings
}
