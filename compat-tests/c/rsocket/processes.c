/* rsockets across fork and changes of user. */
#include <dlfcn.h>
#include <sys/utsname.h>

#include "child.h"
#include "said.h"
#include "tasks.h"

static int inherited[4];

static void use_inherited_sockets(void)
{
	char bytes[8] = "12345678";
	struct iovec vector = { bytes, sizeof(bytes) };
	int set = repoll_create(0), ends[2];

	for (int i = 0; i < COUNT(inherited); i++) {
		int fd = inherited[i];
		fd_set readable = { 0 };

		CHECK_ERRNO(rwrite(fd, bytes, sizeof(bytes)), EBADF);
		CHECK_ERRNO(rwritev(fd, &vector, 1), EBADF);
		CHECK_ERRNO(rread(fd, bytes, sizeof(bytes)), EBADF);
		CHECK_ERRNO(rreadv(fd, &vector, 1), EBADF);
		CHECK_ERRNO(rsend(fd, bytes, sizeof(bytes), 0), EBADF);
		CHECK_ERRNO(raccept(fd, NULL, NULL), EBADF);
		CHECK_ERRNO(rfcntl(fd, F_SETFL, 0), EBADF);
		CHECK_ERRNO(repoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){ 0 }), EBADF);
		CHECK_EQ(poll_one(fd, POLLIN, -1), POLLNVAL);
		FD_SET(fd, &readable);
		CHECK_ERRNO(rselect(fd + 1, &readable, NULL, NULL, NULL), EBADF);
	}
	/* However it is closed, the number can serve again. */
	CHECK(!pipe(ends) && dup2(ends[1], inherited[0]) >= 0);
	OK(rclose(inherited[1]));
	CHECK_EQ(rfcntl(ends[0], F_DUPFD, inherited[1]), inherited[1]);
	CHECK_EQ(rwrite(inherited[0], bytes, 1), 1);
	CHECK_EQ(rread(inherited[1], bytes, 1), 1);
}

static void make_one_and_fork_again(void)
{
	tcp_socket();
	CHECK(child_succeeds(use_inherited_sockets));
}

CASE(a_childs_calls_on_its_parents_sockets_fail)
{
	struct pair pair = open_pair();
	int datagram = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	/* An option puts another kind of placeholder behind the number. */
	OK(set_option(pair.server, IPPROTO_TCP, TCP_NODELAY, 1));
	memcpy(inherited, (int[]){ pair.client, pair.server, pair.listener, datagram }, sizeof(inherited));
	CHECK(child_succeeds(use_inherited_sockets));
	CHECK(child_succeeds(make_one_and_fork_again));
	CHECK(talks(pair.client, pair.server));
}

static void use_every_kind_of_call(void)
{
	struct pair pair = open_pair();
	struct task *writer = task_start(send_span, pair.client);
	union address address = local_name(pair.listener);

	CHECK(receives_pattern(pair.server, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
	OK(set_option(pair.listener, IPPROTO_IP, IP_TOS, 32));
	OK(rclose(pair.client));
	OK(next_receive(pair.server));
	CHECK(!rclose(pair.server) && !rclose(pair.listener));
	OK(rclose(bound_socket(address, SOCK_STREAM)));

	int datagram = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	for (int i = 0; i < 5; i++)
		pass_datagram(datagram, datagram, 8);
}

static atomic_int turn;

static long use_sockets_in_turn(int own)
{
	WAIT_UNTIL(turn == own);
	use_every_kind_of_call();
	return 0;
}

/* Any setuid gives each thread credentials of its own, and the kernel tells those apart. */
static void change_user(void)
{
	OK(setuid(getuid()));
}

CASE(threads_from_before_a_setuid_all_have_sockets)
{
	struct task *first = task_start(use_sockets_in_turn, 1), *second = task_start(use_sockets_in_turn, 2);

	change_user();
	turn = 1;
	OK(task_finish(first));
	use_every_kind_of_call();
	turn = 2;
	OK(task_finish(second));
}

CASE(after_a_setuid_new_sockets_work_and_an_old_listener_says_that_it_cannot)
{
	int old = open_pair().listener;
	struct task *acceptor = task_block(accept_one, old);

	for (int i = 0; i < 2; i++) {
		change_user();
		use_every_kind_of_call();
	}
	CHECK_ERRNO(task_finish(acceptor), EACCES);
}

static const char *claimed_release;
static int fork_inits;

int uname(struct utsname *name)
{
	int result = ((typeof(uname) *)dlsym(RTLD_NEXT, "uname"))(name);

	if (claimed_release)
		strcpy(name->release, claimed_release);
	return result;
}

int ibv_fork_init(void)
{
	fork_inits++;
	return ((typeof(ibv_fork_init) *)dlsym(RTLD_NEXT, "ibv_fork_init"))();
}

static void connect_afresh(void)
{
	struct pair pair = open_pair();

	CHECK(talks(pair.client, pair.server));
}

CASE(an_old_kernels_queues_are_protected_from_fork)
{
	claimed_release = "5.4.0-216-generic";
	said_start("warn");
	tcp_socket();
	CHECK_EQ(fork_inits, 1);

	struct pair pair = open_pair();

	CHECK(child_succeeds(connect_afresh));
	CHECK(talks(pair.client, pair.server));
	CHECK(ibv_is_fork_initialized() != IBV_FORK_DISABLED && !*said_text());
}

CASE(a_new_kernels_are_left_alone)
{
	connect_afresh();
	CHECK(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED && !fork_inits);
}

CASE(the_log_says_when_it_is_too_late_to_protect_them)
{
	static char buffer[64];

	said_start("warn");

	struct rdma_cm_id *id = cm_bound_id("early", RDMA_PS_TCP, address_of_client(AF_INET));

	CHECK(ibv_is_fork_initialized() == IBV_FORK_DISABLED);
	CHECK(ibv_reg_mr(id->pd, buffer, sizeof(buffer), 0));
	connect_afresh();
	SAID("too late for ibv_fork_init", "RDMAV_FORK_SAFE=1");
}
