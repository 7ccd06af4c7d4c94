use crate::guest::{Card, Guest};
use crate::node::PATIENCE;
use crate::{Command, Kind, Node, Process, Skip, adapter, agent, paths};
use anyhow::{Result, anyhow};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{env, process};

const BOOT_LIMIT: Duration = Duration::from_secs(300);

/// A guest dies with the thread that started it.
pub struct Machine {
    pub kind: Kind,
    nodes: Vec<Node>,
    guests: Vec<Guest>,
}

impl Machine {
    pub fn start(kind: Kind) -> Result<Self> {
        let mut machine = Self { kind, nodes: Vec::new(), guests: Vec::new() };
        let started = match kind {
            _ if kind.is_disposable() => machine.boot(),
            Kind::Host | Kind::Main => machine.use_host(),
            _ => Err(Skip::because("needs a guest, and the suite was given an adapter")),
        };
        match started {
            Ok(()) => Ok(machine),
            Err(error) if error.is::<Skip>() => Err(error),
            Err(error) => Err(anyhow!("{error:#}\n{}{}", machine.log(), machine.kernel_messages())),
        }
    }

    fn use_host(&mut self) -> Result<()> {
        let mut agent = process::Command::new(env::current_exe()?);
        // In a group of its own it outlives an interrupt, and ends the case's processes.
        std::os::unix::process::CommandExt::process_group(&mut agent, 0);
        self.nodes.push(Node::connect(agent.arg(agent::FLAG))?);
        self.server().await_ready(BOOT_LIMIT)?;
        if self.kind == Kind::Main {
            adapter::describe(self.server())?;
        }
        Ok(())
    }

    fn boot(&mut self) -> Result<()> {
        let cards = if self.kind == Kind::TwoHosts {
            let (server, client) = UnixStream::pair()?;
            vec![Some(Card(1, server)), Some(Card(2, client))]
        } else {
            vec![None]
        };
        let settings = [
            ("COMPAT_SERVER_ADDR", "192.0.2.1"),
            ("COMPAT_CLIENT_ADDR", "192.0.2.2"),
            ("COMPAT_SERVER_ADDR6", "2001:db8::1"),
            ("COMPAT_CLIENT_ADDR6", "2001:db8::2"),
            ("COMPAT_NETDEV", "eth0"),
            ("COMPAT_DEVICE", &format!("{}0", self.driver())),
            ("COMPAT_DISPOSABLE", "1"),
        ];
        for card in cards {
            let (guest, mut node) = Guest::power_on(self.kind, card)?;
            node.settings.extend(settings.map(|(name, value)| (name.into(), value.into())));
            self.guests.push(guest);
            self.nodes.push(node);
        }
        for node in &mut self.nodes {
            node.await_ready(BOOT_LIMIT)?;
        }
        self.rebuild_network()
    }

    fn driver(&self) -> &'static str {
        if self.kind == Kind::Iwarp { "siw" } else { "rxe" }
    }

    /// Returns a guest's interfaces, addresses and RDMA devices to their state after boot.
    pub fn rebuild_network(&mut self) -> Result<()> {
        anyhow::ensure!(self.kind.is_disposable(), "only a guest's network is ours to rebuild");
        let driver = self.driver();
        let owners: &[&[&str]] = match self.kind {
            Kind::TwoHosts => &[&["SERVER"], &["CLIENT"]],
            _ => &[&["SERVER", "CLIENT"]],
        };
        for (node, roles) in self.nodes.iter_mut().zip(owners) {
            let mut argv =
                vec![paths::source("guest/network.sh").display().to_string(), driver.into()];
            for role in *roles {
                argv.extend(
                    ["", "6"].map(|family| {
                        node.settings[&format!("COMPAT_{role}_ADDR{family}")].clone()
                    }),
                );
            }
            node.query(argv)?;
        }
        Ok(())
    }

    pub fn server(&mut self) -> &mut Node {
        &mut self.nodes[0]
    }

    /// The same as the server's, unless there are two hosts.
    pub fn client(&mut self) -> &mut Node {
        let last = self.nodes.len() - 1;
        &mut self.nodes[last]
    }

    /// One of the `COMPAT_*` facts; the case is skipped where there is none.
    pub fn setting(&self, name: &str) -> Result<String> {
        let value = self.nodes[0].settings.get(name).cloned();
        value.ok_or_else(|| Skip::because(format!("{name} is not set")))
    }

    /// Skips the case if the command needs a mount namespace that we may not make.
    pub fn permit(&self, command: Command) -> Result<Command> {
        // SAFETY: takes no argument.
        let privileged = self.kind.is_disposable() || unsafe { libc::geteuid() } == 0;
        if !privileged && (command.private_run || command.cover.is_some()) {
            return Err(Skip::because("only root can make a mount namespace"));
        }
        Ok(command)
    }

    /// Every process since the last sweep, with its output.
    pub fn log(&self) -> String {
        let emulators = self.guests.iter().map(Guest::emulator_messages);
        self.processes().map(Process::to_string).chain(emulators).collect()
    }

    /// Every process since the last sweep, except finished queries.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.nodes.iter().flat_map(Node::processes)
    }

    /// Waits until [`Self::kernel_messages`] has all that the guests have logged, and lets each
    /// `WARN_ONCE` fire again.
    pub fn flush_kernel_log(&mut self) -> Result<()> {
        let mut guests = self.guests.iter_mut().zip(&mut self.nodes);
        guests.try_for_each(|(guest, node)| guest.flush_console(node))
    }

    /// The guests' warnings and oopses since the last call, or since they were turned on.
    pub fn kernel_messages(&mut self) -> String {
        let lines = self.guests.iter_mut().flat_map(Guest::console);
        lines.map(|line| format!("kernel| {line}\n")).collect()
    }

    /// Adds to the log where in a guest's kernel tasks are stuck, which the kernel itself says only
    /// after minutes.
    pub fn log_blocked_tasks(&mut self) {
        for node in &mut self.nodes[..self.guests.len()] {
            let _ = node.run(Command::new([paths::source("guest/blocked.sh").display()]), PATIENCE);
        }
    }

    pub fn stop_all(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::stop_all)
    }

    pub fn sweep(&mut self) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::sweep)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !self.guests.is_empty() {
            self.nodes.iter_mut().for_each(Node::pull_plug);
        }
    }
}
