//! Hands jobs to worker threads, and their batches back to the one thread that commits.
//!
//! Threads start as the backlog asks for them. While one would do, the committer reads the chunks itself: that saves
//! two wake-ups for each job, and a program with one busy thread loses only one core.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread::{self, Scope};
use std::time::Duration;

use crossbeam::channel::{Receiver, Sender, bounded};

use super::Context;
use super::worker::{Batch, Job, Worker};
use crate::os;

/// Both channels hold this many, and no more jobs are ever under way. So nobody waits to send.
const MAX_JOBS: usize = 256;
/// Each worker must have this many chunks to read.
const CHUNKS_PER_WORKER: usize = 16;
const ADDRESS_SPACE_PER_WORKER: u64 = 256 << 20;

/// A job's batch, or its panic.
type Outcome = thread::Result<Batch>;

pub struct Pipeline<'scope, 'env, 'rings> {
    scope: &'scope Scope<'scope, 'env>,
    context: &'env Context<'rings>,
    /// Jobs that have been submitted, and not sent to the workers.
    unsent: VecDeque<Job>,
    jobs: (Sender<Job>, Receiver<Job>),
    outcomes: (Sender<Outcome>, Receiver<Outcome>),
    /// The jobs whose batches have not been received, and the chunks in them.
    job_count: usize,
    chunk_count: usize,
    workers: usize,
    max_workers: usize,
}

/// Runs `body` with a pipeline of at most `max_workers` threads, which end with it.
pub fn with_pipeline<T>(context: &Context, max_workers: usize, body: impl FnOnce(&mut Pipeline) -> T) -> T {
    thread::scope(|scope| {
        body(&mut Pipeline {
            scope,
            context,
            unsent: VecDeque::new(),
            jobs: bounded(MAX_JOBS),
            outcomes: bounded(MAX_JOBS),
            job_count: 0,
            chunk_count: 0,
            workers: 0,
            max_workers,
        })
    })
}

/// One for each core, unless a limit on address space leaves no room for their stacks and heaps.
pub fn max_workers() -> usize {
    let [_, address_space] = os::size_limits();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    cores.min((address_space / ADDRESS_SPACE_PER_WORKER) as usize)
}

impl Pipeline<'_, '_, '_> {
    pub fn has_room(&self) -> bool {
        self.job_count < MAX_JOBS
    }

    pub fn is_idle(&self) -> bool {
        self.job_count == 0
    }

    #[cfg(test)]
    pub fn worker_count(&self) -> usize {
        self.workers
    }

    /// There must be room for it.
    pub fn submit(&mut self, job: Job) {
        (self.job_count, self.chunk_count) = (self.job_count + 1, self.chunk_count + job.chunks.len());
        self.unsent.push_back(job);
    }

    /// Returns the batches that are ready, after waiting up to `patience` for the first. `own` is the caller's worker.
    pub fn receive(&mut self, own: &mut Worker, patience: Duration) -> Vec<Batch> {
        let wanted = (self.chunk_count / CHUNKS_PER_WORKER).min(self.job_count).min(self.max_workers);
        while wanted > 1 && self.workers < wanted.min(self.max_workers) {
            self.start_worker();
        }
        let mut outcomes = Vec::new();
        if self.workers == 0 || (wanted < 2 && self.unsent.len() == self.job_count) {
            let mut chunks = 0;
            while let Some(job) = self.unsent.pop_front_if(|_| chunks < CHUNKS_PER_WORKER) {
                chunks += job.chunks.len();
                outcomes.push(Ok(own.run(job, self.context)));
            }
        } else {
            self.unsent.drain(..).for_each(|job| self.jobs.0.send(job).expect("the receiver is ours"));
            outcomes.extend(self.outcomes.1.recv_timeout(patience));
            outcomes.extend(self.outcomes.1.try_iter());
        }
        let batches =
            Vec::from_iter(outcomes.into_iter().map(|it| it.unwrap_or_else(|panic| resume_unwind(panic))));
        self.job_count -= batches.len();
        self.chunk_count -= batches.iter().map(|batch| batch.chunk_count).sum::<usize>();
        batches
    }

    fn start_worker(&mut self) {
        let (context, jobs, outcomes) = (self.context, self.jobs.1.clone(), self.outcomes.0.clone());
        let work = move || {
            let mut worker = Worker::new(context);
            for job in jobs {
                // A committer that waited for this batch for ever would keep the program waiting too.
                let _ = outcomes.send(catch_unwind(AssertUnwindSafe(|| worker.run(job, context))));
            }
        };
        match thread::Builder::new().name("worker".into()).spawn_scoped(self.scope, work) {
            Ok(_) => self.workers += 1,
            // A limit on threads leaves the work to those that there are.
            Err(_) => self.max_workers = self.workers,
        }
    }
}
