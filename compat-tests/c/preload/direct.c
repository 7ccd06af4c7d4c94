/* Peers that speak plain rsockets, and have no TCP connection to begin on. */
#include <arpa/inet.h>

#include "address.h"
#include "machine.h"
#include "said.h"
#include "support/transport.h"

/* What the native end does, with `net` as rsockets. */
typedef void native(int fd);

static union address place(void)
{
	union address address = server_address(AF_INET);

	if (!getenv("PORT"))
		OK(setenv("PORT", formatted("%d", address_port()), 1));
	address.in.sin_port = htons(atoi(getenv("PORT")));
	return address;
}

static int listen_at_place(void)
{
	int listener = bound_socket(place(), SOCK_STREAM);

	OK(net.listen(listener, 8));
	return listener;
}

/* The program runs on librdmacm alone. */
static pid_t start_native(void)
{
	Dl_info library;

	place();
	CHECK(dladdr(rsocket, &library));

	const char *variables[] = { strdup(formatted("LD_PRELOAD=%s", library.dli_fname)),
				    "COMPAT_SOCKETS=rsocket", NULL };

	return IN_CHILD(exec_again(0, variables));
}

static pid_t peer;

/* Returns the listener. */
static int await_native_client(native *client)
{
	if (role() >= 0) {
		int fd = bound_socket(client_address(AF_INET), SOCK_STREAM);

		OK(connect_to(fd, place()));
		client(fd);
		exit(0);
	}

	int listener = listen_at_place();

	OK(fcntl(listener, F_SETFD, FD_CLOEXEC));
	peer = start_native();
	return listener;
}

static void start_native_server(native *server)
{
	if (role() >= 0) {
		int listener = listen_at_place();

		OK(close(creat("listens", 0600)));
		server(take(listener));
		exit(0);
	}
	peer = start_native();
	WAIT_UNTIL(!access("listens", F_OK));
}

static int dial_native_server(native *server)
{
	start_native_server(server);
	return dial(place());
}

enum { AMOUNT = 600000 };

static void send_and_receive(int fd)
{
	send_pattern(fd, AMOUNT);
	OK(net.shutdown(fd, SHUT_WR));
	CHECK(receives_pattern(fd, AMOUNT));
	OK(next_receive(fd));
	OK(net.close(fd));
}

static void receive_and_send(int fd)
{
	CHECK(receives_pattern(fd, AMOUNT));
	OK(next_receive(fd));
	send_pattern(fd, AMOUNT);
	OK(net.close(fd));
}

static void tell_address_and_exchange(int fd)
{
	union address own = local_name(fd);

	CHECK_EQ(net.send(fd, &own, sizeof(own), 0), sizeof(own));
	send_and_receive(fd);
}

static void check_address_and_exchange(int fd)
{
	union address told;

	CHECK_EQ(recv(fd, &told, sizeof(told), MSG_WAITALL), sizeof(told));
	CHECK(same_address(told, peer_name(fd)));
	receive_and_send(fd);
}

CASE(a_client_is_served_under_its_true_address)
{
	int fd = take(await_native_client(tell_address_and_exchange));

	CHECK(same_address(local_name(fd), place()));
	check_address_and_exchange(fd);
	OK(reap(peer));
}

CASE(a_server_is_reached_after_tcp_has_refused)
{
	check_address_and_exchange(dial_native_server(tell_address_and_exchange));
	OK(reap(peer));
}

CASE(a_server_is_reached_without_blocking)
{
	start_native_server(tell_address_and_exchange);

	int fd = start_dialling(place()), set = set_of(fd, EPOLLOUT);

	CHECK_EQ(wait_on_set(set), EPOLLOUT);
	CHECK(!pending_error(fd) && !fcntl(fd, F_SETFL, 0));
	check_address_and_exchange(fd);
	OK(reap(peer));
}

CASE(with_no_server_of_either_kind_a_connect_is_refused)
{
	CHECK_ERRNO(connect_to(tcp_socket(), place()), ECONNREFUSED);

	int fd = start_dialling(place());

	CHECK(becomes(fd, POLLERR));
	CHECK_EQ(pending_error(fd), ECONNREFUSED);
}

CASE(a_worker_accepts_a_client_and_passes_it_to_a_new_program)
{
	if (role() > 0) {
		check_address_and_exchange(role());
		return;
	}

	int listener = await_native_client(tell_address_and_exchange);

	OK(reap(IN_CHILD(exec_again(take(listener), (const char *[]){ NULL }))));
	OK(reap(peer));
}

static void send_half_and_reset(int fd)
{
	send_text(fd, "half");
	CHECK(receives(fd, "seen"));
	abort_connection(fd);
}

static void expect_half_and_a_reset(int fd)
{
	CHECK(receives(fd, "half"));
	send_text(fd, "seen");
	CHECK_ERRNO(next_receive(fd), ECONNRESET);
}

CASE(a_reset_comes_in)
{
	expect_half_and_a_reset(take(await_native_client(send_half_and_reset)));
	OK(reap(peer));
}

CASE(a_reset_goes_out)
{
	send_half_and_reset(dial_native_server(expect_half_and_a_reset));
	OK(reap(peer));
}

static void receive_late(int fd)
{
	sleep(1);
	CHECK(receives_pattern(fd, AMOUNT));
	OK(next_receive(fd));
}

static void send_and_exit(void)
{
	send_pattern(dial(place()), AMOUNT);
}

CASE(an_exit_loses_nothing)
{
	start_native_server(receive_late);
	OK(reap(IN_CHILD(send_and_exit())));
	OK(reap(peer));
}

static void expect_all_or_a_reset(int fd)
{
	char bytes[1 << 16];
	size_t count = 0;
	ssize_t got;

	for (sleep(1); (got = net.recv(fd, bytes, sizeof(bytes), 0)) > 0; count += got)
		CHECK(!memcmp(bytes, pattern(count), got));
	CHECK(got ? errno == ECONNRESET : count == AMOUNT);
}

CASE(a_kill_never_leaves_a_short_stream_with_a_clean_end)
{
	start_native_server(expect_all_or_a_reset);
	CHECK_EQ(reap(IN_CHILD(send_and_exit(); raise(SIGKILL))), SIGKILL);
	OK(reap(peer));
}

CASE(a_restricted_listener_takes_none)
{
	if (role() >= 0) {
		CHECK_ERRNO(connect_to(tcp_socket(), place()), ECONNREFUSED);
		return;
	}

	int listener = bound_socket(place(), SOCK_STREAM);

	CHECK(!set_option(listener, IPPROTO_IP, IP_MINTTL, 2) && !listen(listener, 1));
	OK(reap(start_native()));
}

CASE(a_listener_does_not_hold_up_the_removal_of_its_device)
{
	int listener = listen_at_place();

	machine_run("timeout 20 rdma link delete $COMPAT_DEVICE");

	int client = dial(place());

	CHECK(talks(client, take(listener)));
}
