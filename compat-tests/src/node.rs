//! The harness's end of one agent.

use crate::Process;
use crate::protocol::{self, Command, Event, Request, Status};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::process::{self, Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{io, thread};

/// For whatever takes a moment on a healthy machine, however busy its host is.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Handle(usize);

/// One kernel. All time-outs are by the host's clock, because a guest's may stop or jump.
pub struct Node {
    /// The environment of every process.
    pub settings: BTreeMap<String, String>,
    /// Copies output to our own as it arrives.
    pub echo: bool,
    carrier: Child,
    requests: Option<ChildStdin>,
    events: Receiver<Event>,
    processes: Vec<Process>,
    ready: bool,
    lost: bool,
}

impl Node {
    /// `carrier` has an agent on its standard input and output, and exits when they close.
    pub(crate) fn connect(carrier: &mut process::Command) -> Result<Self> {
        let spawned = carrier.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut carrier =
            spawned.with_context(|| format!("cannot run {:?}", carrier.get_program()))?;
        let output = io::BufReader::new(carrier.stdout.take().context("no pipe")?);
        let (sender, events) = mpsc::channel();
        thread::spawn(move || protocol::receive(output).try_for_each(|event| sender.send(event)));
        let settings =
            [("PATH", "/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/bin"), ("LANG", "C.UTF-8")];
        Ok(Self {
            settings: settings.map(|(name, value)| (name.into(), value.into())).into(),
            echo: false,
            requests: carrier.stdin.take(),
            carrier,
            events,
            processes: Vec::new(),
            ready: false,
            lost: false,
        })
    }

    pub fn start(&mut self, mut command: Command) -> Result<Handle> {
        for (name, value) in &self.settings {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        let index = self.processes.len();
        self.send(Request::Start(index, Box::new(command.clone())))?;
        self.processes.push(Process { command, ..Process::default() });
        self.expect(PATIENCE, |node| {
            node.processes[index].pid.is_some() || node.processes[index].status.is_some()
        })?;
        Ok(Handle(index))
    }

    pub fn process(&self, handle: Handle) -> &Process {
        &self.processes[handle.0]
    }

    /// Waits until the condition holds, the process ends or the time is up; says if it holds.
    pub fn watch(
        &mut self,
        handle: Handle,
        limit: Duration,
        condition: impl Fn(&Process) -> bool,
    ) -> Result<bool> {
        self.pump(limit, |node| {
            node.process(handle).status.is_some() || condition(node.process(handle))
        })?;
        Ok(condition(self.process(handle)))
    }

    /// Waits for the process to end, and kills it when the time is up.
    pub fn wait(&mut self, handle: Handle, limit: Duration) -> Result<&Process> {
        if !self.watch(handle, limit, |process| process.status.is_some())? {
            self.stop(handle, libc::SIGKILL)?;
            self.processes[handle.0].status = Some(Status::TimedOut);
        }
        Ok(self.process(handle))
    }

    /// Signals the process's group.
    pub fn signal(&mut self, handle: Handle, signal: i32) -> Result<()> {
        self.send(Request::Signal(handle.0, signal))
    }

    /// Signals the process's group and waits for the process to end.
    pub fn stop(&mut self, handle: Handle, signal: i32) -> Result<&Process> {
        self.signal(handle, signal)?;
        self.expect(PATIENCE, |node| node.process(handle).status.is_some())?;
        Ok(self.process(handle))
    }

    pub fn run(&mut self, command: Command, limit: Duration) -> Result<&Process> {
        let handle = self.start(command)?;
        self.wait(handle, limit)
    }

    /// The output of a short command that must succeed. It is logged only if it fails.
    pub fn query(&mut self, argv: impl IntoIterator<Item = impl ToString>) -> Result<String> {
        let output = self.run(Command::new(argv), PATIENCE)?.check()?.stdout.clone();
        self.processes.pop();
        Ok(output)
    }

    pub(crate) fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// Kills what is still running.
    pub fn stop_all(&mut self) -> Result<()> {
        for index in 0..self.processes.len() {
            if self.processes[index].status.is_none() {
                self.stop(Handle(index), libc::SIGKILL)?;
            }
        }
        Ok(())
    }

    /// Ends and forgets every process, and whatever it left behind.
    pub fn sweep(&mut self) -> Result<()> {
        self.stop_all()?;
        self.ready = false;
        self.send(Request::Sweep)?;
        self.await_ready(PATIENCE)?;
        self.processes.clear();
        Ok(())
    }

    pub(crate) fn mark_kernel_log(&mut self, mark: String) -> Result<()> {
        self.send(Request::MarkKernelLog(mark))
    }

    pub(crate) fn await_ready(&mut self, limit: Duration) -> Result<()> {
        self.expect(limit, |node| node.ready)
    }

    /// For a guest, which has nothing to tidy and may be past answering.
    pub(crate) fn pull_plug(&mut self) {
        let _ = self.carrier.kill();
    }

    fn send(&mut self, request: Request) -> Result<()> {
        ensure!(!self.lost, "the machine no longer answers");
        let requests = self.requests.as_ref().context("closed")?;
        protocol::send(requests, &request).context("the machine has stopped")
    }

    fn expect(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> Result<()> {
        self.lost |= !self.pump(limit, condition)?;
        ensure!(!self.lost, "the machine is wedged: no answer in {limit:?}");
        Ok(())
    }

    fn pump(&mut self, limit: Duration, condition: impl Fn(&Self) -> bool) -> Result<bool> {
        let deadline = Instant::now() + limit;
        while !condition(self) {
            let Some(remaining) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            match self.events.recv_timeout(remaining) {
                Ok(event) => self.record(event),
                Err(RecvTimeoutError::Timeout) => return Ok(false),
                Err(RecvTimeoutError::Disconnected) => bail!("the machine has stopped"),
            }
        }
        Ok(true)
    }

    fn record(&mut self, event: Event) {
        match event {
            Event::Ready => self.ready = true,
            Event::Started { process, pid } => self.processes[process].pid = Some(pid),
            Event::Output { process, is_stderr, text } => {
                match (self.echo, is_stderr) {
                    (true, true) => eprint!("{text}"),
                    (true, false) => print!("{text}"),
                    (false, _) => {}
                }
                let Process { stdout, stderr, .. } = &mut self.processes[process];
                (if is_stderr { stderr } else { stdout }).push_str(&text);
            }
            Event::Ended { process, status, loaded } => {
                self.processes[process].status = Some(status);
                self.processes[process].loaded = loaded;
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.requests = None;
        if self.lost {
            self.pull_plug();
        }
        let _ = self.carrier.wait();
    }
}
