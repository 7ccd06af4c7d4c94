/* What connections cost: descriptors, threads, memory, wake-ups and system calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "support/process.h"
#include "tasks.h"

/* The main thread, the reactor, and the worker that stays. */
enum { LASTING_THREADS = 3 };

static void open_used_pairs(int listener, struct pair *pairs, int count)
{
	for (int i = 0; i < count; i++) {
		pairs[i] = pair_of(listener, tcp_socket());
		CHECK(talks(pairs[i].client, pairs[i].server));
	}
}

static void close_pairs(const struct pair *pairs, int count)
{
	for (int i = 0; i < count; i++)
		CHECK(!rclose(pairs[i].client) && !rclose(pairs[i].server));
}

CASE(descriptors_above_65535_work)
{
	int null = open("/dev/null", O_RDONLY);
	struct epoll_event event = { .events = EPOLLIN };

	allow_descriptors(67000);
	for (int fd = 0; fd < 66000; fd = dup(null))
		CHECK(fd >= 0);

	struct pair pair = open_pair();
	int set = repoll_create(0), datagram = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	CHECK(pair.server > 65535 && set > 65535 && datagram > 65535);
	OK(repoll_ctl(set, EPOLL_CTL_ADD, pair.server, &event));
	send_text(pair.client, "x");
	CHECK_EQ(repoll_wait(set, &event, 1, PATIENCE_MS), 1);
	CHECK(receives(pair.server, "x"));
	pass_datagram(datagram, datagram, 5);
	close_pairs(&pair, 1);
}

CASE(one_process_holds_a_thousand_connected_sockets)
{
	static struct pair pairs[500];
	int listener = open_listener(), set = repoll_create(0);
	struct epoll_event events[2];

	allow_descriptors(8192);
	for (int i = 0; i < COUNT(pairs); i++) {
		pairs[i] = pair_of(listener, tcp_socket());
		OK(repoll_ctl(set, EPOLL_CTL_ADD, pairs[i].server,
			      &(struct epoll_event){ EPOLLIN, { .u32 = i } }));
	}
	for (int i = 0; i < COUNT(pairs); i++) {
		send_text(pairs[i].client, "x");
		CHECK_EQ(repoll_wait(set, events, COUNT(events), PATIENCE_MS), 1);
		CHECK_EQ(events[0].data.u32, i);
		CHECK(receives(pairs[i].server, "x"));
	}
	close_pairs(pairs, COUNT(pairs));
}

CASE(an_idle_end_takes_at_most_140_kb)
{
	struct pair pairs[20];
	int listener = open_listener();

	open_used_pairs(listener, pairs, 1);

	long before = status_field("VmRSS:");

	open_used_pairs(listener, pairs, COUNT(pairs));

	long each = (status_field("VmRSS:") - before) / (2 * COUNT(pairs));

	printf("%ld kB for each end\n", each);
	CHECK(each <= 140);
}

CASE(a_connection_takes_no_thread_and_no_kernel_socket)
{
	struct pair pairs[8];

	open_used_pairs(open_listener(), pairs, 1);

	int sockets = count_descriptors("socket:"), pipes = count_descriptors("pipe:");

	for (int i = 0; i < COUNT(pairs); i++) {
		open_used_pairs(open_listener(), &pairs[i], 1);
		OK(repoll_ctl(repoll_create(0), EPOLL_CTL_ADD, pairs[i].server,
			      &(struct epoll_event){ .events = EPOLLIN }));
	}
	WAIT_UNTIL(status_field("Threads:") == LASTING_THREADS);
	CHECK_EQ(count_descriptors("socket:"), sockets);
	CHECK_EQ(count_descriptors("pipe:"), pipes);
}

CASE(closed_connections_give_back_descriptors_and_pinned_memory)
{
	struct pair pairs[12];
	int listener = open_listener();

	open_used_pairs(listener, pairs, 1);

	int descriptors = count_descriptors("");
	long pinned = status_field("VmPin:");

	open_used_pairs(listener, pairs, COUNT(pairs));

	long peak = status_field("VmPin:");

	close_pairs(pairs, COUNT(pairs));
	WAIT_UNTIL(count_descriptors("") <= descriptors);
	/* Some buffers may be kept for the next connection. */
	WAIT_UNTIL(status_field("VmPin:") <= (pinned + 3 * peak) / 4);
}

/* Sleeping takes one switch of this thread's own. */
static void check_no_thread_wakes(void)
{
	struct rusage before, after;

	OK(getrusage(RUSAGE_SELF, &before));
	OK(poll(NULL, 0, 2100));
	OK(getrusage(RUSAGE_SELF, &after));
	CHECK_EQ(after.ru_nvcsw - before.ru_nvcsw, 1);
}

CASE(an_idle_process_never_wakes)
{
	struct pair pair = open_pair();
	int set = repoll_create(0), datagram = bound_socket(server_address(AF_INET), SOCK_DGRAM);

	CHECK(talks(pair.client, pair.server));
	acquaint(datagram, datagram);
	OK(set_option(pair.client, SOL_SOCKET, SO_KEEPALIVE, 1));
	OK(repoll_ctl(set, EPOLL_CTL_ADD, pair.client, &(struct epoll_event){ .events = EPOLLIN }));
	task_block(accept_one, pair.listener);
	task_block(receive_byte, pair.server);
	task_block(receive_byte, datagram);
	task_block(poll_for_input, pair.client);
	task_block(wait_on_set, set);
	/* Spare workers leave after an idle second, and the last finds then that it is to stay. */
	WAIT_UNTIL(status_field("Threads:") == LASTING_THREADS + 5);
	sleep(2);
	check_no_thread_wakes();
}

static atomic_int notifications = -1, doorbells, other_calls;
static atomic_bool counting;

/* Sees each system call of the main thread, and lets it go ahead. */
static long count_system_calls(int unused)
{
	WAIT_UNTIL(notifications >= 0);
	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(notifications, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		/* The clock is a system call only where the machine has no usable vDSO. */
		if (counting && call.data.nr != SYS_clock_gettime) {
			if (call.data.nr == SYS_write && descriptor_is(call.data.args[0], "uverbs"))
				doorbells++;
			else if (other_calls++ < 20)
				printf("system call %d\n", call.data.nr);
		}
		ioctl(notifications, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){ .id = call.id,
						    .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
	}
	return unused;
}

static void watch_system_calls(void)
{
	struct sock_filter notify = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);

	task_start(count_system_calls, 0);
	OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	notifications = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
				&(struct sock_fprog){ 1, &notify });
	CHECK(notifications >= 0);
}

/* No thread that is started later is preempted by another, so none is found holding a lock. */
static void take_turns_on_one_cpu(void)
{
	cpu_set_t one = { 0 };

	CPU_SET(sched_getcpu(), &one);
	OK(sched_setaffinity(0, sizeof(one), &one));
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		case_skip("real-time scheduling is not allowed");
}

/* The slack is for credits, and for waking the reactor to send merged bytes. */
static bool transfers_without_system_calls(struct pair pair)
{
	enum { CALLS = 100, SLACK = CALLS / 10 };
	char buffer[CALLS];

	doorbells = other_calls = 0;
	counting = true;
	for (int i = 0; i < CALLS; i++)
		CHECK_EQ(rsend(pair.client, "x", 1, 0), 1);
	counting = false;
	WAIT_UNTIL(rrecv(pair.server, buffer, CALLS, MSG_PEEK | MSG_DONTWAIT) == CALLS);
	counting = true;
	for (int i = 0; i < CALLS; i++)
		CHECK_EQ(rrecv(pair.server, buffer, 1, 0), 1);
	for (int i = 0; i < CALLS; i++)
		CHECK_ERRNO(rrecv(pair.server, buffer, 1, MSG_DONTWAIT), EAGAIN);
	counting = false;
	printf("%d doorbells, %d other calls\n", doorbells, other_calls);
	return other_calls <= SLACK && doorbells <= CALLS + SLACK;
}

CASE(a_call_that_need_not_sleep_makes_no_system_call)
{
	take_turns_on_one_cpu();

	struct pair pair = open_pair();

	CHECK(talks(pair.client, pair.server));
	watch_system_calls();
	counting = true;
	CHECK(getppid() >= 0);
	counting = false;
	CHECK_EQ(other_calls, 1);
	CHECK(transfers_without_system_calls(pair));
}
