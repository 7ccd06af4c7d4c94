//! `rdmacm::cm`, with QPs from a context that is not the library's.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;
use std::{fs, thread};

use abi::verbs::{IBV_WC_WR_FLUSH_ERR, ibv_qp_cap};
use rdmacm::ErrorExt;
use rdmacm::cm::{self, Connection, Listener, Outgoing, Params, Port};
use rdmacm::cm::{QpState, QueuePair, Transition};
use verbs::{Batch, CompletionQueue, Context, Destination, DeviceList};
use verbs::{Outcome, Pd, Qp, QpKind, Region, Request};

use crate::support::*;

/// A QP with room for one byte each way, which notes its transitions.
struct Queues {
    qp: Qp,
    cq: CompletionQueue,
    memory: Region,
    states: Vec<QpState>,
    peer: u32,
    refused: Option<QpState>,
}

impl Queues {
    fn on(port: &Port) -> Self {
        let devices = DeviceList::scan().unwrap();
        let device = devices.iter().find(|it| it.name().to_string() == port.device_name());
        let context = Context::open(device.unwrap()).unwrap();
        let (pd, cq) = (Pd::new(&context).unwrap(), CompletionQueue::new(&context, 4).unwrap());
        let cap = ibv_qp_cap {
            max_send_wr: 2,
            max_recv_wr: 2,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let qp = Qp::new(&pd, &cq, QpKind::Reliable, cap).unwrap();
        let memory = Region::new(&pd, 2, 0).unwrap();
        Self { qp, cq, memory, states: Vec::new(), peer: 0, refused: None }
    }

    fn post_receive(&self) {
        self.qp.post_receives([(0, Some(self.memory.local(0, 1)))].into_iter()).unwrap();
    }

    fn completion(&self) -> Outcome {
        let mut batch = Batch::default();
        while batch.is_empty() {
            thread::yield_now();
            self.cq.poll(&mut batch).unwrap();
        }
        batch.iter().next().unwrap().outcome
    }

    fn pass_byte(&self, to: &Self, byte: u8) {
        to.post_receive();
        self.memory.write(1, &[byte]);
        let request = Request { data: Some(self.memory.local(1, 1)), to: Destination::Queue };
        self.qp.post(None, [request]).unwrap();
        assert_eq!(to.completion(), Outcome::Received { length: 1, immediate: None });
        assert_eq!(to.memory.load::<u8>(0), byte);
    }
}

impl QueuePair for Queues {
    fn number(&self) -> u32 {
        self.qp.as_ref().number()
    }

    fn modify(&mut self, to: &mut Transition) -> io::Result<()> {
        if self.refused == Some(to.state()) {
            return Err(io::Error::from_raw_os_error(libc::EDOM));
        }
        self.states.push(to.state());
        self.peer = self.peer.max(to.dest_qp_num());
        QueuePair::modify(&mut self.qp.as_ref(), to)
    }
}

fn listen() -> (Listener, SocketAddr) {
    let listener = Listener::bind(any_port()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn with_queues(outgoing: Outgoing) -> Outgoing<Queues> {
    let queues = Queues::on(outgoing.port());
    outgoing.with_qp(queues).unwrap()
}

fn connect(address: SocketAddr, params: Params) -> io::Result<Connection<Queues>> {
    with_queues(cm::resolve(address)?).connect(params)
}

fn accept(listener: &mut Listener, params: Params) -> io::Result<Connection<Queues>> {
    let request = listener.next_request()?;
    let queues = Queues::on(request.port());
    request.with_qp(queues)?.accept(params)
}

fn connected() -> (Connection<Queues>, Connection<Queues>) {
    let (mut listener, address) = listen();
    let client = thread::spawn(move || connect(address, Params::new().private_data("ask")));
    let server = accept(&mut listener, Params::new().private_data("answer")).unwrap();
    (client.join().unwrap().unwrap(), server)
}

#[test]
fn both_ends_get_a_working_qp_and_the_others_private_data() {
    let (client, server) = connected();
    assert!(server.private_data().starts_with(b"ask"));
    assert!(client.private_data().starts_with(b"answer"));
    assert_eq!(client.peer_addr().unwrap(), server.local_addr().unwrap());
    assert_eq!(client.local_addr().unwrap(), server.peer_addr().unwrap());
    assert_eq!((client.qp().peer, server.qp().peer), (server.qp().number(), client.qp().number()));
    assert!(client.qp().states.ends_with(&[QpState::ReadyToReceive, QpState::ReadyToSend]));
    client.qp().pass_byte(server.qp(), 7);
    server.qp().pass_byte(client.qp(), 9);
}

#[test]
fn a_disconnect_reaches_the_peer_and_flushes_both_qps() {
    let (mut client, mut server) = connected();
    server.qp().post_receive();
    client.qp().post_receive();
    assert!(server.is_connected().unwrap());
    assert_eq!(kind(server.wait_disconnected(Some(BRIEF))), ErrorKind::TimedOut);
    client.disconnect().unwrap();
    for end in [&mut server, &mut client] {
        end.wait_disconnected(None).unwrap();
        assert_eq!(end.qp().completion(), Outcome::Failed(IBV_WC_WR_FLUSH_ERR));
        assert!(!end.is_connected().unwrap());
        end.disconnect().unwrap();
        end.wait_disconnected(None).unwrap();
    }
}

#[test]
fn dropping_a_connection_disconnects_it_and_leaves_no_descriptor() {
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let round = || {
        let (client, mut server) = connected();
        drop(client);
        server.wait_disconnected(None).unwrap();
    };
    round();
    let before = descriptors();
    round();
    assert!(descriptors() <= before);
}

#[test]
fn a_reject_has_its_private_data_and_a_dropped_request_is_one() {
    let (mut listener, address) = listen();
    assert!(listener.try_next_request().unwrap().is_none());
    let params = Params::new().private_data([5; 56]).initiator_depth(3).responder_resources(2);
    let clients = thread::spawn(move || [(); 2].map(|()| connect(address, params.clone()).err()));
    let request = listener.next_request().unwrap();
    assert_eq!(request.private_data(), [5; 56]);
    assert_eq!((request.initiator_depth(), request.responder_resources()), (2, 3));
    request.reject("too old").unwrap();
    drop(listener.next_request().unwrap());

    let [rejected, dropped] = clients.join().unwrap().map(Option::unwrap);
    assert!(rejected.private_data().starts_with(b"too old\0"));
    for error in [rejected, dropped] {
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert!(error.remedy().unwrap().contains("the peer's program refused it"), "{error}");
    }
}

#[test]
fn failures_say_why() {
    let (listener, address) = listen();
    let explains = |error: io::Error, errno, words| {
        assert_eq!(error.errno(), Some(errno), "{error}");
        assert!(error.to_string().contains(words), "{error}");
    };
    explains(Listener::bind(address).unwrap_err(), libc::EADDRINUSE, "port is in use");
    explains(cm::resolve("127.0.0.1:1").unwrap_err(), libc::ENODEV, "loopback");
    let too_long = Params::new().private_data([0; 57]);
    explains(connect(address, too_long).unwrap_err(), libc::EINVAL, "limit of 56");
    let hasty = Params::new().timeout(BRIEF);
    explains(connect(address, hasty).unwrap_err(), libc::ETIMEDOUT, "no answer in 30ms");
    drop(listener);
    explains(connect(address, Params::new()).unwrap_err(), libc::ECONNREFUSED, "nothing listens");
}

#[test]
fn a_qp_that_refuses_fails_the_connect_at_both_ends() {
    let (mut listener, address) = listen();
    let server = thread::spawn(move || accept(&mut listener, Params::new()).map(drop));
    let outgoing = cm::resolve(address).unwrap();
    let mut queues = Queues { refused: Some(QpState::ReadyToSend), ..Queues::on(outgoing.port()) };
    let error = outgoing.with_qp(&mut queues).unwrap().connect(Params::new()).unwrap_err();
    assert_eq!(error.errno(), Some(libc::EDOM));
    assert_eq!(queues.states.last(), Some(&QpState::Error));
    assert_eq!(kind(server.join().unwrap()), ErrorKind::ConnectionRefused);
}

#[test]
fn the_builder_sets_the_source_and_the_type_of_service() {
    struct Class(Queues, u8);

    impl QueuePair for Class {
        fn number(&self) -> u32 {
            self.0.number()
        }

        fn modify(&mut self, to: &mut Transition) -> io::Result<()> {
            self.1 = self.1.max(to.traffic_class());
            self.0.modify(to)
        }
    }

    let (mut listener, address) = listen();
    let server = thread::spawn(move || accept(&mut listener, Params::new()).unwrap());
    let source = address_in("COMPAT_CLIENT_ADDR").unwrap().ip();
    let outgoing = cm::Builder::new().source(source).type_of_service(104).resolve(address).unwrap();
    let qp = Class(Queues::on(outgoing.port()), 0);
    let client = outgoing.with_qp(qp).unwrap().connect(Params::new()).unwrap();
    assert_eq!(client.qp().1, 104);
    assert_eq!(server.join().unwrap().peer_addr().unwrap().ip(), source);
}

/// One thread serves all of the ends, so a call that blocked it would hang.
#[tokio::test]
async fn many_connect_at_once_on_one_thread_while_waits_are_cancelled() {
    const CLIENTS: u8 = 20;
    let mut listener = Listener::bind_async(any_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    let mut ends = tokio::task::JoinSet::new();
    for number in 1..=CLIENTS {
        ends.spawn(async move {
            let outgoing = with_queues(cm::resolve_async(address).await.unwrap());
            let params = Params::new().private_data([number]);
            let mut connection = outgoing.connect_async(params).await.unwrap();
            assert_eq!(connection.private_data()[0], !number);
            connection.wait_disconnected_async().await.unwrap();
        });
    }
    let mut served = 0;
    while served < CLIENTS {
        let next = tokio::time::timeout(Duration::from_millis(1), listener.next_request_async());
        let Ok(request) = next.await else { continue };
        served += 1;
        ends.spawn(async move {
            let request = request.unwrap();
            let params = Params::new().private_data([!request.private_data()[0]]);
            let queues = Queues::on(request.port());
            request.with_qp(queues).unwrap().accept_async(params).await.unwrap();
        });
    }
    assert_eq!(ends.join_all().await.len(), 2 * usize::from(CLIENTS));
}

#[tokio::test]
async fn an_async_connect_times_out_or_is_refused() {
    let mut listener = Listener::bind_async(any_port()).await.unwrap();
    let address = listener.local_addr().unwrap();
    let attempt = async |params| {
        with_queues(cm::resolve_async(address).await.unwrap()).connect_async(params).await
    };
    let refuse = async { listener.next_request_async().await.unwrap().reject("no").unwrap() };
    let (refused, ()) = tokio::join!(attempt(Params::new()), refuse);
    assert!(refused.unwrap_err().private_data().starts_with(b"no"));
    assert_eq!(kind(attempt(Params::new().timeout(BRIEF)).await), ErrorKind::TimedOut);
}
