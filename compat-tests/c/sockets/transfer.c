/* send(2), recv(2) and readv(2) on a stream. */
#include <limits.h>

#include "tasks.h"

static char buffer[PATTERN_SPAN];

CASE(every_pair_of_calls_moves_data)
{
	struct pair pair = open_pair();
	struct msghdr out = { .msg_iov = &(struct iovec){ "d", 1 }, .msg_iovlen = 1 };
	struct msghdr in = { .msg_iov = &(struct iovec){ buffer + 3, 1 }, .msg_iovlen = 1 };

	CHECK_EQ(net.write(pair.client, "a", 1), 1);
	CHECK_EQ(net.send(pair.client, "b", 1, 0), 1);
	CHECK_EQ(net.sendto(pair.client, "c", 1, 0, NULL, 0), 1);
	CHECK_EQ(net.sendmsg(pair.client, &out, 0), 1);
	CHECK_EQ(net.read(pair.server, buffer, 1), 1);
	CHECK_EQ(net.recv(pair.server, buffer + 1, 1, 0), 1);
	CHECK_EQ(net.recvfrom(pair.server, buffer + 2, 1, 0, NULL, NULL), 1);
	CHECK_EQ(net.recvmsg(pair.server, &in, 0), 1);
	CHECK(!strcmp(buffer, "abcd"));
}

CASE(a_receive_returns_what_there_is_across_sends)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "abc");
	deliver(pair.client, pair.server, "def");
	CHECK_EQ(net.recv(pair.server, buffer, 2, 0), 2);
	CHECK_EQ(net.recv(pair.server, buffer + 2, 100, 0), 4);
	CHECK(!strcmp(buffer, "abcdef"));
}

CASE(an_empty_send_is_neither_data_nor_the_end)
{
	struct pair pair = open_pair();

	OK(net.send(pair.client, "", 0, 0));
	OK(net.write(pair.client, NULL, 0));
	OK(net.writev(pair.client, NULL, 0));
	CHECK(stays_unreadable(pair.server));
	CHECK(talks(pair.client, pair.server));
}

CASE(an_empty_read_takes_nothing)
{
	struct pair pair = open_pair();

	OK(net.read(pair.server, buffer, 0));
	deliver(pair.client, pair.server, "kept");
	OK(net.recv(pair.server, buffer, 0, 0));
	OK(net.readv(pair.server, NULL, 0));
	CHECK(receives(pair.server, "kept"));
}

CASE(dontwait_applies_to_one_call)
{
	struct pair pair = open_pair();
	struct msghdr message = { .msg_iov = &(struct iovec){ buffer, 1 }, .msg_iovlen = 1 };

	CHECK_ERRNO(net.recv(pair.server, buffer, 1, MSG_DONTWAIT), EAGAIN);
	CHECK_ERRNO(net.recvfrom(pair.server, buffer, 1, MSG_DONTWAIT, NULL, NULL), EAGAIN);
	CHECK_ERRNO(net.recvmsg(pair.server, &message, MSG_DONTWAIT), EAGAIN);

	struct task *reader = task_block(receive_byte, pair.server);

	send_text(pair.client, "x");
	CHECK_EQ(task_finish(reader), 1);
}

CASE(a_nonblocking_socket_never_waits_to_read)
{
	int fd = open_pair().server;

	set_nonblocking(fd);
	CHECK_ERRNO(net.read(fd, buffer, 1), EAGAIN);
	CHECK_ERRNO(net.readv(fd, &(struct iovec){ buffer, 1 }, 1), EAGAIN);
	CHECK_ERRNO(net.recv(fd, buffer, 1, MSG_PEEK | MSG_WAITALL), EAGAIN);
}

CASE(a_nonblocking_writer_is_told_exactly_what_was_taken)
{
	struct pair pair = open_pair();
	size_t total = 0;
	ssize_t sent;

	set_nonblocking(pair.client);
	do {
		struct iovec parts[] = { { (void *)pattern(total), 1001 },
					 { (void *)pattern(total + 1001), 70001 } };

		sent = net.writev(pair.client, parts, 2);
		total += sent > 0 ? sent : 0;
	} while (sent > 0);
	CHECK(sent == -1 && errno == EAGAIN);
	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK(receives_pattern(pair.server, total));
	OK(next_receive(pair.server));
}

CASE(a_full_direction_does_not_stop_the_other)
{
	struct pair pair = open_pair();
	size_t total = fill(pair.client);

	send_text(pair.server, "back");
	CHECK(receives(pair.client, "back"));
	CHECK(receives_pattern(pair.server, total));
}

CASE(a_blocking_send_takes_everything)
{
	struct pair pair = open_pair();
	struct task *writer = task_start(send_span, pair.client);

	CHECK(receives_pattern(pair.server, PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
}

enum { SINGLE_BYTES = 1500, ODD_SIZES = 600000 };

static long send_single_bytes(int fd)
{
	for (int i = 0; i < SINGLE_BYTES; i++)
		CHECK_EQ(net.send(fd, pattern(i), 1, 0), 1);
	return 0;
}

CASE(many_tiny_sends_arrive_in_order)
{
	struct pair pair = open_pair();
	struct task *writer = task_start(send_single_bytes, pair.client);

	CHECK(receives_pattern(pair.server, SINGLE_BYTES));
	OK(task_finish(writer));
}

static long send_odd_sizes(int fd)
{
	for (size_t sent = 0, size = 1; sent < ODD_SIZES; sent += size) {
		size = (size * 3 + 1) % 40009 + 1;
		CHECK_EQ(net.send(fd, pattern(sent), size, 0), size);
	}
	return net.shutdown(fd, SHUT_WR);
}

CASE(odd_sizes_and_peeks_keep_the_stream_intact)
{
	struct pair pair = open_pair();
	struct task *writer = task_start(send_odd_sizes, pair.client);
	size_t done = 0, size = 1;
	ssize_t got;

	for (int turn = 0; (got = net.recv(pair.server, buffer, size, turn % 2 * MSG_PEEK)); turn++) {
		CHECK(got > 0 && !memcmp(buffer, pattern(done), got));
		done += turn % 2 ? 0 : got;
		size = (size * 5 + 3) % 30011 + 1;
	}
	CHECK(done >= ODD_SIZES);
	OK(task_finish(writer));
}

CASE(peek_leaves_the_data)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "abcdef");
	CHECK(receives(pair.server, "ab"));
	CHECK_EQ(net.recv(pair.server, buffer, 3, MSG_PEEK), 3);
	CHECK_EQ(net.recv(pair.server, buffer + 3, 100, MSG_PEEK), 4);
	CHECK(!strcmp(buffer, "cdecdef"));
	CHECK(receives(pair.server, "cdef"));
}

static long wait_for_six(int fd)
{
	return net.recv(fd, buffer, 6, MSG_WAITALL);
}

static struct task *block_halfway(struct pair pair)
{
	deliver(pair.client, pair.server, "abc");
	return task_block(wait_for_six, pair.server);
}

CASE(waitall_waits_for_the_rest)
{
	struct pair pair = open_pair();
	struct task *reader = block_halfway(pair);

	send_text(pair.client, "defg");
	CHECK_EQ(task_finish(reader), 6);
	CHECK(!strcmp(buffer, "abcdef") && receives(pair.server, "g"));
}

CASE(waitall_stops_at_the_end_of_the_stream)
{
	struct pair pair = open_pair();
	struct task *reader = block_halfway(pair);

	OK(net.shutdown(pair.client, SHUT_WR));
	CHECK_EQ(task_finish(reader), 3);
}

CASE(waitall_gives_a_signal_what_it_has)
{
	CHECK_EQ(task_interrupt(block_halfway(open_pair()), SA_RESTART), 3);
}

CASE(waitall_yields_to_dontwait_and_to_the_timeout)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "abc");
	CHECK_EQ(net.recv(pair.server, buffer, 6, MSG_WAITALL | MSG_DONTWAIT), 3);
	deliver(pair.client, pair.server, "de");
	set_timeout(pair.server, SO_RCVTIMEO, 100);
	CHECK_LASTS(100, CHECK_EQ(wait_for_six(pair.server), 2));
}

CASE(waitall_gathers_more_than_a_buffer_holds)
{
	struct pair pair = open_pair();
	struct task *writer = task_start(send_span, pair.client);

	CHECK_EQ(net.recv(pair.server, buffer, PATTERN_SPAN, MSG_WAITALL), PATTERN_SPAN);
	CHECK(!memcmp(buffer, pattern(0), PATTERN_SPAN));
	CHECK_EQ(task_finish(writer), PATTERN_SPAN);
}

CASE(trunc_discards_stream_data)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "dropkeep");
	CHECK_EQ(net.recv(pair.server, buffer, 4, MSG_TRUNC), 4);
	CHECK(!buffer[0] && receives(pair.server, "keep"));
}

CASE(more_and_eor_lose_nothing)
{
	struct pair pair = open_pair();

	CHECK_EQ(net.send(pair.client, "a", 1, MSG_MORE), 1);
	CHECK_EQ(net.send(pair.client, "b", 1, MSG_EOR), 1);
	CHECK(receives(pair.server, "ab"));
}

static struct iovec scattered[] = {
	{ NULL, 0 }, { buffer, 2 }, { buffer + 2, 0 }, { buffer + 3, 3 }, { buffer + 7, 9 },
};

static bool was_scattered(void)
{
	bool right = !memcmp(buffer, "ab\0cde\0fg", 10);

	memset(buffer, 0, 10);
	return right;
}

CASE(readv_fills_each_buffer_in_turn)
{
	struct pair pair = open_pair();

	deliver(pair.client, pair.server, "abcdefg");
	CHECK_EQ(net.readv(pair.server, scattered, COUNT(scattered)), 7);
	CHECK(was_scattered());
}

CASE(recvmsg_scatters_and_honours_peek)
{
	struct pair pair = open_pair();
	struct msghdr message = { .msg_iov = scattered, .msg_iovlen = COUNT(scattered) };

	deliver(pair.client, pair.server, "abcdefg");
	CHECK_EQ(net.recvmsg(pair.server, &message, MSG_PEEK), 7);
	CHECK(was_scattered());
	/* msg_flags is for output only. */
	message.msg_flags = MSG_PEEK;
	CHECK_EQ(net.recvmsg(pair.server, &message, 0), 7);
	CHECK(was_scattered() && stays_unreadable(pair.server));
}

CASE(a_stream_has_no_sender_and_no_control_data)
{
	struct pair pair = open_pair();
	union address sender;
	socklen_t length = sizeof(sender);
	struct msghdr message = { &sender, length, &(struct iovec){ buffer, 1 }, 1, buffer + 8, 64, -1 };

	deliver(pair.client, pair.server, "ab");
	CHECK_EQ(net.recvmsg(pair.server, &message, 0), 1);
	CHECK(!message.msg_namelen && !message.msg_controllen && !message.msg_flags);
	CHECK_EQ(net.recvfrom(pair.server, buffer, 1, 0, &sender.any, &length), 1);
	OK(length);
}

CASE(a_stream_ignores_a_destination)
{
	struct pair pair = open_pair();
	union address other = deaf_address();

	CHECK_EQ(net.sendto(pair.client, "x", 1, 0, &other.any, size_of(other)), 1);
	CHECK(receives(pair.server, "x"));
}

CASE(writev_and_sendmsg_gather)
{
	struct pair pair = open_pair();
	struct iovec parts[] = { { NULL, 0 }, { "ab", 2 }, { "", 0 }, { "cde", 3 }, { NULL, 0 } };
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = COUNT(parts) };

	CHECK_EQ(net.writev(pair.client, parts, COUNT(parts)), 5);
	CHECK_EQ(net.sendmsg(pair.client, &message, 0), 5);
	CHECK(receives(pair.server, "abcdeabcde"));
}

CASE(vectors_hold_up_to_iov_max_buffers)
{
	static struct iovec parts[IOV_MAX + 1];
	struct pair pair = open_pair();
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = IOV_MAX + 1 };

	for (int i = 0; i < COUNT(parts); i++)
		parts[i] = (struct iovec){ memcpy(buffer + 2 * i, pattern(i), 1), 1 };
	CHECK_ERRNO(net.writev(pair.client, parts, IOV_MAX + 1), EINVAL);
	CHECK_ERRNO(net.readv(pair.client, parts, IOV_MAX + 1), EINVAL);
	CHECK_ERRNO(net.writev(pair.client, parts, -1), EINVAL);
	CHECK_ERRNO(net.sendmsg(pair.client, &message, 0), EMSGSIZE);
	CHECK_ERRNO(net.recvmsg(pair.client, &message, 0), EMSGSIZE);
	CHECK_EQ(net.writev(pair.client, parts, IOV_MAX), IOV_MAX);
	CHECK(receives_pattern(pair.server, IOV_MAX));
}

CASE(null_pointers_and_absurd_lengths_are_errors)
{
	struct pair pair = open_pair();

	deliver(pair.server, pair.client, "kept");
	CHECK_ERRNO(net.send(pair.client, NULL, 1, 0), EFAULT);
	CHECK_ERRNO(net.recv(pair.client, NULL, 1, 0), EFAULT);
	CHECK_ERRNO(net.writev(pair.client, NULL, 1), EFAULT);
	CHECK_ERRNO(net.sendmsg(pair.client, NULL, 0), EFAULT);
	CHECK_ERRNO(net.recvmsg(pair.client, NULL, 0), EFAULT);
	CHECK_ERRNO(net.writev(pair.client, &(struct iovec){ buffer, SIZE_MAX }, 1), EINVAL);
	CHECK(receives(pair.client, "kept") && talks(pair.client, pair.server));
}
