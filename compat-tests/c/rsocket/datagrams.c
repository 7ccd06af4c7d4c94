/* Datagrams: their path, their size, and strangers on the UDP port. */
#include <dlfcn.h>
#include <stdatomic.h>

#include "machine.h"
#include "support/mock.h"

static void check_size_limit(int family, size_t header)
{
	int a = bound_socket(client_address(family), SOCK_DGRAM);
	int b = bound_socket(server_address(family), SOCK_DGRAM);
	size_t limit = 2048 - header;

	/* First over UDP, then over RDMA. */
	for (int i = 0; i < 2; i++) {
		CHECK_ERRNO(send_datagram(a, b, pattern(0), limit + 1), EMSGSIZE);
		CHECK_ERRNO(send_datagram(a, b, pattern(0), 60000), EMSGSIZE);
		pass_datagram(a, b, limit);
		acquaint(a, b);
	}
}

CASE(an_ipv4_datagram_has_an_exact_limit)
{
	check_size_limit(AF_INET, 8);
}

CASE(an_ipv6_datagram_has_an_exact_limit)
{
	check_size_limit(AF_INET6, 24);
}

CASE(the_ports_mtu_does_not_lower_the_limit)
{
	machine_run("ip link set \"$COMPAT_NETDEV\" mtu 1500");
	check_size_limit(AF_INET, 8);
}

/* By every UDP socket of the machine. */
static long udp_datagrams_received(void)
{
	FILE *file = fopen("/proc/net/snmp", "re");
	char line[1024];
	long count = -1;

	CHECK(file);
	while (fgets(line, sizeof(line), file) && sscanf(line, "Udp: %ld", &count) != 1)
		;
	fclose(file);
	CHECK(count >= 0);
	return count;
}

CASE(later_datagrams_travel_over_rdma)
{
	enum { ROUNDS = 50 };
	int a = bound_socket(client_address(AF_INET), SOCK_DGRAM);
	int b = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	require_packet_counter();
	acquaint(a, b);

	long packets = rdma_packets(), over_udp = udp_datagrams_received();

	for (int i = 0; i < ROUNDS; i++) {
		pass_datagram(a, b, 100);
		pass_datagram(b, a, 100);
	}
	WAIT_UNTIL(rdma_packets() - packets >= 2 * ROUNDS);
	CHECK(udp_datagrams_received() - over_udp < ROUNDS);
}

CASE(foreign_udp_packets_are_dropped)
{
	/* The tag, IP version, operation, header length, a spare byte, QP number and address. */
	static const struct {
		char bytes[32];
		size_t length;
	} packets[] = {
		{ "", 0 },
		{ "a datagram meant for another", 32 },
		{ "UUUU\4\0\x10", 8 },
		{ "UUUU\5\0\x10", 20 },
		{ "UUUU\4\0\xff", 20 },
		{ "UUUU\4\0\0", 20 },
		{ "UUUU\6\0\x1c", 20 },
	};
	int server = bound_socket(server_address(AF_INET), SOCK_DGRAM);
	int stranger = socket(AF_INET, SOCK_DGRAM, 0);
	union address target = local_name(server);
	static char oversized[9000] = "UUUU\4\0\x10";

	OK(connect(stranger, &target.any, size_of(target)));
	for (int i = 0; i < COUNT(packets); i++)
		CHECK_EQ(send(stranger, packets[i].bytes, packets[i].length, 0), packets[i].length);
	CHECK_EQ(send(stranger, oversized, sizeof(oversized), 0), sizeof(oversized));
	acquaint(bound_socket(client_address(AF_INET), SOCK_DGRAM), server);
	CHECK(stays_unreadable(server));
}

static atomic_int handles_under_way, handles_made;

/* Some providers find the neighbour through libnl, which aborts if two threads do so at once. */
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	__typeof__(ibv_create_ah) *next = dlsym(RTLD_NEXT, "ibv_create_ah");

	CHECK_EQ(handles_under_way++, 0);
	usleep(20000);

	struct ibv_ah *handle = next(pd, attr);

	handles_under_way--;
	handles_made++;
	return handle;
}

enum { SENDERS = 8 };

static void send_in_pairs(void)
{
	int ends[SENDERS];

	for (int i = 0; i < COUNT(ends); i++)
		ends[i] = bound_socket(server_address(AF_INET), SOCK_DGRAM);
	for (int i = 0; i < COUNT(ends); i++)
		CHECK_EQ(send_datagram(ends[i], ends[i ^ 1], "x", 1), 1);
}

CASE(address_handles_are_made_one_at_a_time)
{
	send_in_pairs();
	WAIT_UNTIL(handles_made >= SENDERS);
}

static bool checks_last;

static void check_no_handle_is_under_way(int, void *)
{
	CHECK_EQ(handles_under_way, 0);
}

/* A handler that is registered here runs after every library's destructor. */
static void __attribute__((destructor)) register_last_check(void)
{
	if (checks_last)
		OK(on_exit(check_no_handle_is_under_way, NULL));
}

/* libnl also aborts if it is used after its destructors. */
CASE(no_address_handle_is_made_during_the_exit)
{
	send_in_pairs();
	WAIT_UNTIL(handles_under_way || handles_made);
	checks_last = true;
}
