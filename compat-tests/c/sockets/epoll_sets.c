/* epoll_create1(2) and epoll_ctl(2): membership, closing, and sets that are themselves watched. */
#include "support/sets.h"

CASE(create_takes_only_cloexec)
{
	int set = net.epoll_create1(EPOLL_CLOEXEC);

	CHECK_EQ(fcntl(set, F_GETFD), FD_CLOEXEC);
	CHECK_ERRNO(net.epoll_create1(1), EINVAL);
	OK(net.close(set));
	CHECK_ERRNO(net.close(set), EBADF);
}

CASE(a_member_is_added_once_and_removed_once)
{
	int members[] = { open_pair().client, eventfd(0, 0) }, set = new_set();

	for (int i = 0; i < COUNT(members); i++) {
		CHECK_ERRNO(control(set, EPOLL_CTL_MOD, members[i], EPOLLOUT), ENOENT);
		OK(control(set, EPOLL_CTL_ADD, members[i], EPOLLOUT));
		CHECK_ERRNO(control(set, EPOLL_CTL_ADD, members[i], EPOLLOUT), EEXIST);
		CHECK_EQ(next_events(set, members[i]), EPOLLOUT);
		OK(net.epoll_ctl(set, EPOLL_CTL_DEL, members[i], NULL));
		CHECK_ERRNO(net.epoll_ctl(set, EPOLL_CTL_DEL, members[i], NULL), ENOENT);
		CHECK(stays_quiet(set));
	}
}

CASE(control_checks_its_arguments)
{
	int fd = tcp_socket(), set = new_set();

	CHECK_ERRNO(control(set, EPOLL_CTL_ADD, 900, EPOLLIN), EBADF);
	CHECK_ERRNO(control(900, EPOLL_CTL_ADD, fd, EPOLLIN), EBADF);
	CHECK_ERRNO(control(tcp_socket(), EPOLL_CTL_ADD, fd, EPOLLIN), EINVAL);
	CHECK_ERRNO(control(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
	CHECK_ERRNO(control(set, 99, fd, EPOLLIN), EINVAL);
	CHECK_ERRNO(net.epoll_ctl(set, EPOLL_CTL_ADD, fd, NULL), EFAULT);
	CHECK_ERRNO(control(set, EPOLL_CTL_ADD, open("/dev/null", O_RDONLY), EPOLLIN), EPERM);
}

CASE(wait_checks_its_arguments)
{
	int fd = tcp_socket(), set = set_of(fd, EPOLLOUT);
	struct epoll_event event;

	CHECK_ERRNO(net.epoll_wait(set, &event, 0, 0), EINVAL);
	CHECK_ERRNO(net.epoll_wait(set, &event, -1, 0), EINVAL);
	CHECK_ERRNO(net.epoll_wait(set, NULL, 1, 0), EFAULT);
	CHECK_ERRNO(net.epoll_wait(fd, &event, 1, 0), EINVAL);
	CHECK_ERRNO(net.epoll_wait(900, &event, 1, 0), EBADF);
}

CASE(all_64_bits_of_data_come_back)
{
	uint64_t values[] = { 0, UINT64_MAX, 0x8123456789abcdef };
	int members[] = { open_pair().client, eventfd(0, 0) };

	for (int m = 0; m < COUNT(members); m++) {
		int set = set_of(members[m], EPOLLIN);

		for (int v = 0; v < COUNT(values); v++) {
			struct epoll_event event = { EPOLLOUT, { .u64 = values[v] } }, reported;

			OK(net.epoll_ctl(set, EPOLL_CTL_MOD, members[m], &event));
			CHECK_EQ(net.epoll_wait(set, &reported, 1, 0), 1);
			CHECK_EQ(reported.data.u64, values[v]);
		}
	}
}

CASE(an_exclusive_member_cannot_be_modified)
{
	int listener = open_listener(), set = set_of(listener, EPOLLIN | EPOLLEXCLUSIVE);

	CHECK_ERRNO(control(set, EPOLL_CTL_MOD, listener, EPOLLIN), EINVAL);
	dial(local_name(listener));
	CHECK_EQ(next_events(set, listener), EPOLLIN);
}

CASE(ordinary_descriptors_keep_their_modes)
{
	int counter = eventfd(0, 0), set = set_of(open_pair().server, EPOLLIN);

	OK(control(set, EPOLL_CTL_ADD, counter, EPOLLIN | EPOLLET));

	struct task *waiter = task_block(wait_on_set, set);

	OK(eventfd_write(counter, 1));
	CHECK(task_finish(waiter) == EPOLLIN && stays_quiet(set));
	OK(control(set, EPOLL_CTL_MOD, counter, EPOLLIN | EPOLLONESHOT));
	CHECK(next_events(set, counter) == EPOLLIN && stays_quiet(set));
	OK(control(set, EPOLL_CTL_MOD, counter, EPOLLIN));
	CHECK(next_events(set, counter) == EPOLLIN && next_events(set, counter) == EPOLLIN);
	OK(close(counter));
	CHECK(stays_quiet(set));
}

CASE(closing_a_socket_removes_it_from_every_set)
{
	int fd = open_pair().client, first = set_of(fd, EPOLLOUT), second = set_of(fd, EPOLLOUT);

	CHECK_EQ(next_events(first, fd), EPOLLOUT);
	OK(net.close(fd));
	CHECK(stays_quiet(first) && stays_quiet(second));
}

CASE(a_reused_descriptor_is_not_a_member)
{
	int set = new_set();

	for (int i = 0; i < 3; i++) {
		int fd = tcp_socket();

		CHECK(stays_quiet(set));
		OK(control(set, EPOLL_CTL_ADD, fd, EPOLLOUT));
		OK(net.close(fd));
	}
}

CASE(closing_a_set_leaves_its_members_working)
{
	struct pair pair = open_pair();

	OK(net.close(set_of(pair.server, EPOLLIN)));

	int successor = new_set();

	deliver(pair.client, pair.server, "x");
	CHECK(stays_quiet(successor) && receives(pair.server, "x"));
}

CASE(each_set_has_its_own_edges)
{
	struct pair pair = open_pair();
	int first = set_of(pair.server, EPOLLIN | EPOLLET);
	int second = set_of(pair.server, EPOLLIN | EPOLLET);

	send_text(pair.client, "x");
	CHECK_EQ(next_events(first, pair.server), EPOLLIN);
	CHECK_EQ(next_events(second, pair.server), EPOLLIN);
}

static long libc_poll_for_input(int fd)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return poll(&entry, 1, -1);
}

/* `watch` blocks until the set has an event, and then gives 1, which is also POLLIN. */
static void check_set_can_be_watched(long (*watch)(int set))
{
	struct pair pair = open_pair();
	int set = set_of(pair.server, EPOLLIN);

	for (int i = 0; i < 2; i++) {
		struct task *watcher = task_block(watch, set);

		send_text(pair.client, "x");
		CHECK_EQ(task_finish(watcher), 1);
		CHECK_EQ(next_events(set, pair.server), EPOLLIN);
		CHECK_EQ(task_finish(task_start(watch, set)), 1);
		CHECK(receives(pair.server, "x") && stays_quiet(set));
	}
}

CASE(a_set_can_be_polled)
{
	check_set_can_be_watched(poll_for_input);
}

CASE(a_set_can_be_selected)
{
	check_set_can_be_watched(select_for_input);
}

CASE(a_set_can_be_polled_by_libc)
{
	check_set_can_be_watched(libc_poll_for_input);
}

static long wait_through_another_set(int set)
{
	return wait_on_set(set_of(set, EPOLLIN));
}

CASE(a_set_can_be_a_member)
{
	check_set_can_be_watched(wait_through_another_set);
}

CASE(polling_a_set_consumes_no_edge)
{
	int fd = open_pair().client, set = set_of(fd, EPOLLOUT | EPOLLET);

	CHECK_EQ(poll_one(set, POLLIN | POLLOUT, 0), POLLIN);
	CHECK_EQ(next_events(set, fd), EPOLLOUT);
	CHECK(stays_unreadable(set));
}

CASE(a_set_is_readable_through_an_ordinary_member)
{
	int counter = eventfd(0, 0), set = set_of(counter, EPOLLIN);

	CHECK(stays_unreadable(set));
	OK(eventfd_write(counter, 1));
	CHECK(becomes(set, POLLIN));
}

CASE(sets_cannot_form_a_loop)
{
	int inner = new_set(), outer = set_of(set_of(inner, EPOLLIN), EPOLLIN);

	CHECK_ERRNO(control(inner, EPOLL_CTL_ADD, outer, EPOLLIN), ELOOP);
}
