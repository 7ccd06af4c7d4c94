/* What an rsocket cannot do, and what it does that a kernel socket does not. */
#include <linux/filter.h>

#include "address.h"
#include "machine.h"
#include "said.h"
#include "tasks.h"

CASE(other_families_and_types_are_refused)
{
	CHECK_ERRNO(rsocket(AF_UNIX, SOCK_STREAM, 0), EAFNOSUPPORT);
	CHECK_ERRNO(rsocket(AF_INET, SOCK_RDM, 0), ESOCKTNOSUPPORT);
	CHECK_ERRNO(rsocket(AF_INET, SOCK_STREAM, IPPROTO_SCTP), EPROTONOSUPPORT);
}

CASE(there_is_no_out_of_band_data)
{
	struct pair pair = open_pair();
	char byte;

	CHECK_ERRNO(rsend(pair.client, "!", 1, MSG_OOB), EOPNOTSUPP);
	deliver(pair.client, pair.server, "x");
	/* As TCP answers when no urgent byte is waiting. */
	CHECK_ERRNO(rrecv(pair.server, &byte, 1, MSG_OOB), EINVAL);
	CHECK_ERRNO(rrecv(pair.server, &byte, 1, MSG_ERRQUEUE), EAGAIN);
	CHECK(receives(pair.server, "x"));
}

static void check_ancillary_data_is_refused(int from, int to)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { NULL, 0, &(struct iovec){ "x", 1 }, 1, &control, sizeof(control), 0 };

	CHECK_ERRNO(rsendmsg(from, &message, 0), EOPNOTSUPP);
	message.msg_controllen = 0;
	CHECK(stays_unreadable(to));
	CHECK_EQ(rsendmsg(from, &message, 0), 1);
	CHECK(receives(to, "x"));
}

CASE(there_is_no_ancillary_data)
{
	struct pair pair = open_pair();
	int from = new_socket(AF_INET, SOCK_DGRAM);
	int to = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	check_ancillary_data_is_refused(pair.client, pair.server);
	OK(connect_to(from, local_name(to)));
	check_ancillary_data_is_refused(from, to);
}

CASE(options_that_would_not_keep_rdma_peers_out_are_refused)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog filter = { 1, &drop };
	struct tcp_md5sig key = { .tcpm_addr.ss_family = AF_INET, .tcpm_keylen = 1 };
	int both[] = { tcp_socket(), new_socket(AF_INET, SOCK_DGRAM) };

	CHECK_ERRNO(rsetsockopt(both[0], IPPROTO_TCP, TCP_MD5SIG, &key, sizeof(key)), EOPNOTSUPP);
	for (int i = 0; i < COUNT(both); i++) {
		CHECK_ERRNO(rsetsockopt(both[i], SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)),
			    EOPNOTSUPP);
		CHECK_ERRNO(rsetsockopt(both[i], SOL_SOCKET, SO_BINDTODEVICE, "lo", 3), EOPNOTSUPP);
		CHECK_ERRNO(set_option(both[i], IPPROTO_IP, IP_MINTTL, 255), EOPNOTSUPP);
		OK(set_option(both[i], IPPROTO_IP, IP_MINTTL, 0));
	}
}

CASE(no_descriptor_survives_exec)
{
	OK(close_range(3, ~0U, CLOSE_RANGE_CLOEXEC));

	struct pair pair = open_pair();

	CHECK(repoll_create(0) >= 0);
	acquaint(bound_socket(client_address(AF_INET), SOCK_DGRAM),
		 bound_socket(server_address(AF_INET), SOCK_DGRAM));
	OK(rfcntl(pair.client, F_SETFD, 0));
	for (int fd = 3; fd < 256; fd++)
		if (!fcntl(fd, F_GETFD))
			FAIL("descriptor %d would be inherited", fd);
}

CASE(a_listener_follows_a_bonding_failover)
{
	union address host = { .any = *address_of(SPARE_SERVER_ADDR, 0) };

	said_start("info");
	machine_add_spare_bond();
	machine_add_spare_device();

	int listener = bound_socket(host, SOCK_STREAM);
	union address address = local_name(listener);
	const char *failovers[] = { "ip link set " SPARE_NETDEV " type bond active_slave leg1",
				    "ip link set " SPARE_NETDEV " type bond active_slave leg0" };

	OK(rlisten(listener, 4));
	for (int i = 0; i < COUNT(failovers); i++) {
		struct task *acceptor = task_block(accept_one, listener);

		machine_run(failovers[i]);
		WAIT_UNTIL(strstr(said_text(), "followed its address"));

		int client = dial(address);

		CHECK(talks(client, task_finish(acceptor)));
		CHECK(same_address(local_name(listener), address));
	}
}
