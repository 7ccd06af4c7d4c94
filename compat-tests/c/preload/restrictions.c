/* A socket that limits who its peer may be has no RDMA side, which would let anybody in. */
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/xfrm.h>
#include <net/if.h>
#include <sys/syscall.h>

#include "machine.h"
#include "said.h"
#include "support/family.h"

typedef __typeof__(setsockopt) setter;

/* An IPv6 socket at an IPv4 address takes the options of both families, but for IP_XFRM_POLICY. */
static int family = AF_INET6;

static int md5_key(setter *set, int fd, int name)
{
	struct tcp_md5sig key = { .tcpm_keylen = 4, .tcpm_key = "test" };
	union address peer = mapped(server_address(AF_INET));

	memcpy(&key.tcpm_addr, &peer, sizeof(peer));
	return set(fd, IPPROTO_TCP, name, &key, sizeof(key));
}

static int classic_program(setter *set, int fd, int name)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);

	return set(fd, SOL_SOCKET, name, &(struct sock_fprog){ 1, &drop }, sizeof(struct sock_fprog));
}

static int extended_program(setter *set, int fd, int name)
{
	struct bpf_insn drop[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K }, { .code = BPF_JMP | BPF_EXIT } };
	union bpf_attr request;

	memset(&request, 0, sizeof(request));
	request.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	request.insn_cnt = COUNT(drop);
	request.insns = (uintptr_t)drop;
	request.license = (uintptr_t) "BSD";

	int program = syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof(request));

	return program < 0 ? -1 : set(fd, SOL_SOCKET, name, &program, sizeof(program)) | close(program);
}

static int distance(setter *set, int fd, int name)
{
	return set(fd, name == IP_MINTTL ? IPPROTO_IP : IPPROTO_IPV6, name, &(int){ 255 }, sizeof(int));
}

static int ipsec_policy(setter *set, int fd, int name)
{
	struct xfrm_userpolicy_info block = { .sel.family = family, .action = XFRM_POLICY_BLOCK };

	return set(fd, name == IP_XFRM_POLICY ? IPPROTO_IP : IPPROTO_IPV6, name, &block, sizeof(block));
}

static int interface(setter *set, int fd, int name)
{
	int index = if_nametoindex("lo");

	return name == SO_BINDTODEVICE ? set(fd, SOL_SOCKET, name, "lo", 3) :
					 set(fd, SOL_SOCKET, name, &index, sizeof(index));
}

static const struct restriction {
	int (*impose)(setter *set, int fd, int name);
	int name;
	const char *label;
	bool kernel_reports_it;
} restrictions[] = {
#define ROW(impose, name, reported) { impose, name, #name, reported }
	ROW(md5_key, TCP_MD5SIG, true),
	ROW(md5_key, TCP_MD5SIG_EXT, true),
	ROW(classic_program, SO_ATTACH_FILTER, true),
	ROW(extended_program, SO_ATTACH_BPF, true),
	ROW(classic_program, SO_ATTACH_REUSEPORT_CBPF, false),
	ROW(extended_program, SO_ATTACH_REUSEPORT_EBPF, false),
	ROW(distance, IP_MINTTL, true),
	ROW(distance, IPV6_MINHOPCOUNT, true),
	ROW(ipsec_policy, IP_XFRM_POLICY, false),
	ROW(ipsec_policy, IPV6_XFRM_POLICY, false),
	ROW(interface, SO_BINDTODEVICE, true),
	ROW(interface, SO_BINDTOIFINDEX, true),
};

static void impose(const struct restriction *restriction, setter *set, int fd)
{
	if (restriction->impose(set, fd, restriction->name))
		FAIL("cannot set %s", restriction->label);
}

static void for_each(void (*check)(const struct restriction *))
{
	case_setting("COMPAT_DISPOSABLE");
	machine_run("modprobe xfrm_user");
	said_start("info");
	for (int i = 0; i < COUNT(restrictions); i++) {
		fprintf(stderr, "%s\n", restrictions[i].label);
		family = restrictions[i].name == IP_XFRM_POLICY ? AF_INET : AF_INET6;
		check(&restrictions[i]);
	}
}

static int socket_at(union address address)
{
	int fd = new_socket(family, SOCK_STREAM | SOCK_NONBLOCK);

	CHECK(!set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1) && !bind_to(fd, address));
	return fd;
}

static int local_socket(void)
{
	union address address = server_address(AF_INET);

	return socket_at(family == AF_INET ? address : mapped(address));
}

static int rdma_listener(void)
{
	int fd = local_socket();

	OK(listen(fd, 4));
	CHECK_TEXT(said_text(), "serves RDMA and TCP");
	return fd;
}

/* Only one id can have an RDMA port. */
static bool has_rdma_port(int listener)
{
	struct rdma_cm_id *id = cm_new_id("probe", RDMA_PS_TCP);
	union address name = at_port_of(server_address(AF_INET), listener);
	bool is_taken = rdma_bind_addr(id, &name.any);

	CHECK(!is_taken || errno == EADDRINUSE || errno == EADDRNOTAVAIL);
	cm_free_id(id);
	return is_taken;
}

static void expect_tcp_only(int listener)
{
	WAIT_UNTIL(!has_rdma_port(listener));
	CHECK_TEXT(said_text(), "serves TCP only: the socket restricts its peers");
	OK(close(listener));
}

static void before_listen(const struct restriction *restriction)
{
	int fd = local_socket();

	impose(restriction, setsockopt, fd);
	OK(listen(fd, 4));
	expect_tcp_only(fd);
}

CASE(set_before_listen)
{
	for_each(before_listen);
}

static void after_listen(const struct restriction *restriction)
{
	int fd = rdma_listener(), copy = dup(fd);

	CHECK(has_rdma_port(fd));
	impose(restriction, setsockopt, copy);
	OK(close(copy));
	expect_tcp_only(fd);
}

CASE(set_after_listen_through_a_duplicate)
{
	for_each(after_listen);
}

static void in_a_child(const struct restriction *restriction)
{
	int fd = rdma_listener();

	/* From now on this process would not give the port up for the asking. */
	CHECK_ERRNO(accept(fd, NULL, NULL), EAGAIN);
	OK(reap(IN_CHILD(impose(restriction, setsockopt, fd))));
	expect_tcp_only(fd);
}

CASE(set_by_another_process)
{
	for_each(in_a_child);
}

static void unseen(const struct restriction *restriction)
{
	if (!restriction->kernel_reports_it)
		return;

	int fd = rdma_listener();

	impose(restriction, UNSEEN(setsockopt), fd);

	int client = start_dialling(at_port_of(server_address(AF_INET), fd));

	WAIT_UNTIL(!has_rdma_port(fd));

	/* If the reset came before the client knew that it was connected, it has gone on to TCP. */
	int accepted = accept(fd, NULL, NULL);

	CHECK(accepted < 0 ? errno == EAGAIN : is_kernel_tcp(accepted));
	OK(close(client));
	expect_tcp_only(fd);
}

CASE(set_without_the_preload)
{
	for_each(unseen);
}

static void on_a_client(const struct restriction *restriction)
{
	int listener = rdma_listener(), client = local_socket();

	impose(restriction, setsockopt, client);
	connect_to(client, local_name(listener));
	CHECK_TEXT(said_text(), "uses TCP: the socket restricts its peers");
	CHECK(is_kernel_tcp(client) && !close(client) && !close(listener));
}

CASE(set_by_a_client)
{
	for_each(on_a_client);
}

CASE(a_reuseport_program_binds_the_whole_port)
{
	said_start("info");

	int first = rdma_listener(), second = socket_at(local_name(first));

	CHECK(!listen(second, 4) && !classic_program(setsockopt, second, SO_ATTACH_REUSEPORT_CBPF));
	WAIT_UNTIL(!has_rdma_port(first));
	said_text();

	int third = socket_at(local_name(first));

	OK(listen(third, 4));
	expect_tcp_only(third);
}

CASE(only_a_client_with_the_key_is_let_in)
{
	said_start("info");

	int listener = rdma_listener(), stranger = local_socket(), client = local_socket();

	CHECK(!md5_key(setsockopt, listener, TCP_MD5SIG) && !md5_key(setsockopt, client, TCP_MD5SIG));
	WAIT_UNTIL(!has_rdma_port(listener));
	connect_to(stranger, local_name(listener));
	connect_to(client, local_name(listener));
	CHECK(becomes(listener, POLLIN));
	CHECK(same_address(peer_name(accept(listener, NULL, NULL)), local_name(client)));
	CHECK(stays_unreadable(listener));
}

CASE(an_rdma_connection_cannot_be_restricted)
{
	struct pair pair = open_pair();

	for (int is_relayed = 0; is_relayed < 2; is_relayed++) {
		/* Any use through stdio starts a relay. */
		CHECK(!is_relayed || dprintf(pair.server, "x") == 1);
		CHECK_ERRNO(distance(setsockopt, pair.server, IP_MINTTL), EOPNOTSUPP);
		CHECK_ERRNO(classic_program(setsockopt, pair.server, SO_ATTACH_FILTER), EOPNOTSUPP);
		OK(set_option(pair.server, IPPROTO_IP, IP_MINTTL, 0));
		deliver(pair.client, pair.server, "still");
		CHECK(receives(pair.server, "still"));
	}
}
