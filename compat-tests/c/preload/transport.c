/* Which transport a connection takes, the settings that bear on it, and what the log says. */
#include <linux/io_uring.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "support/family.h"

#define CONFIG "/etc/rdma/rsocket/preload_config"

static void start_log(void)
{
	CHECK(!setenv("RDMACM_LOG", "info", 1) && !setenv("RDMACM_LOG_FILE", "log", 1));
}

static bool was_logged(const char *text)
{
	char log[1 << 14] = "";
	int file = open("log", O_RDONLY);

	CHECK(read(file, log, sizeof(log) - 1) > 0 && !close(file));
	if (!strstr(log, text))
		fputs(log, stderr);
	return strstr(log, text);
}

/* Connects `client` to `target`, where `listener` is. Says whether they talk over TCP. */
static bool takes_tcp(int client, union address target, int listener)
{
	OK(connect_to(client, target));

	int server = accept(listener, NULL, NULL);

	CHECK(talks(client, server) && same_address(peer_name(server), local_name(client)));
	CHECK_EQ(is_kernel_tcp(client), is_kernel_tcp(server));
	return is_kernel_tcp(client);
}

static bool new_pair_takes_tcp(void)
{
	int listener = open_listener();

	return takes_tcp(tcp_socket(), local_name(listener), listener);
}

CASE(one_port_serves_every_kind_of_client)
{
	start_log();

	int listener = bound_socket(wildcard_address(AF_INET), SOCK_STREAM);
	union address target = at_port_of(server_address(AF_INET), listener), loopback = target;

	loopback.in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	OK(listen(listener, 4));
	CHECK(!takes_tcp(tcp_socket(), target, listener));
	CHECK(takes_tcp(plain_socket(), target, listener));
	CHECK(takes_tcp(tcp_socket(), loopback, listener));
	CHECK(was_logged("serves RDMA and TCP") && was_logged("uses RDMA"));
	CHECK(was_logged("uses TCP: the client came over TCP"));
	CHECK(was_logged("uses TCP: the address is loopback"));
}

CASE(a_client_falls_back_to_a_plain_server)
{
	start_log();

	int listener = listening(plain_socket());

	CHECK(takes_tcp(tcp_socket(), local_name(listener), listener));
	CHECK(was_logged("uses TCP: the peer does not listen on RDMA"));
	for (int by_epoll = 0; by_epoll < 2; by_epoll++) {
		int client = start_dialling(local_name(listener));

		CHECK(by_epoll ? wait_on_set(set_of(client, EPOLLOUT | EPOLLET)) == EPOLLOUT :
				 poll_one(client, POLLOUT, PATIENCE_MS) == POLLOUT);
		OK(pending_error(client));
		CHECK(is_kernel_tcp(client) && talks(client, accept(listener, NULL, NULL)));
	}
}

CASE(a_client_falls_back_while_the_program_is_elsewhere)
{
	int listener = listening(plain_socket());

	start_dialling(local_name(listener));
	CHECK(is_kernel_tcp(accept(listener, NULL, NULL)));
}

static void write_config(const char *text)
{
	FILE *file = fopen(CONFIG, "w");

	CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

CASE(preload_config_selects_programs)
{
	static const struct {
		const char *text, *logged;
	} configs[] = {
		{ "# no rule\n\n", "uses RDMA" },
		{ "transport * * *\n", "uses RDMA" },
		{ "other * * *\r\n\r\n  TRANSPORT\tinet Stream ipproto_tcp \r\n", "uses RDMA" },
		{ "other * * *\n", "uses TCP: preload_config does not select" },
		{ "* AF_INET6 * *\n* * SOCK_DGRAM *\n", "uses TCP: preload_config does not select" },
	};

	case_setting("COMPAT_DISPOSABLE");
	start_log();
	mkdir("/etc/rdma", 0755);
	mkdir("/etc/rdma/rsocket", 0755);
	for (int i = 0; i < COUNT(configs); i++) {
		bool is_selected = strstr(configs[i].logged, "RDMA");

		write_config(configs[i].text);
		int status = reap(IN_CHILD(CHECK_EQ(new_pair_takes_tcp(), !is_selected)));

		OK(unlink(CONFIG));
		CHECK(!status && was_logged(configs[i].logged) && !unlink("log"));
	}
}

CASE(the_rs_variables_size_the_queues)
{
	start_log();
	CHECK(!setenv("RS_SQ_SIZE", "48", 1) && !setenv("RS_RQ_SIZE", " 96\r", 1));
	OK(setenv("RS_INLINE", "many", 1));

	struct pair pair = open_pair();

	CHECK_EQ(get_option(pair.client, SOL_RDMA, RDMA_SQSIZE), 48);
	CHECK_EQ(get_option(pair.server, SOL_RDMA, RDMA_RQSIZE), 96);
	CHECK(was_logged("RS_INLINE=many is not a whole number"));
}

CASE(a_server_that_changes_user_goes_on_over_tcp)
{
	start_log();

	int listener = open_listener();

	OK(setgid(getgid()));
	CHECK(takes_tcp(tcp_socket(), local_name(listener), listener));
	CHECK(was_logged("changes its credentials"));
}

static long open_ring(void)
{
	return syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){ 0 });
}

CASE(a_program_with_io_uring_stays_on_tcp)
{
	start_log();
	OK(setenv("RS_REFUSE_IO_URING", "1", 1));
	CHECK_ERRNO(open_ring(), ENOSYS);
	CHECK(!new_pair_takes_tcp());
	OK(unsetenv("RS_REFUSE_IO_URING"));
	if (open_ring() < 0)
		case_skip("the kernel refuses io_uring");
	CHECK(new_pair_takes_tcp() && was_logged("the program uses io_uring"));
}

CASE(datagrams_reach_a_plain_peer)
{
	struct pair pair = open_pair();
	int ours = bound_socket(client_address(AF_INET), SOCK_DGRAM);
	int plain = syscall(SYS_socket, AF_INET, SOCK_DGRAM, 0);

	OK(bind_to(plain, server_address(AF_INET)));
	pass_datagram(ours, plain, 3000);
	pass_datagram(plain, ours, 3000);
	CHECK(talks(pair.client, pair.server));
}
