/* The calls that the socket suites lack, on a connection that is on RDMA. */
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "preload/transcript.h"
#include "support/transport.h"

static int unread(int fd)
{
	int count = -1;

	OK(ioctl(fd, FIONREAD, &count));
	return count;
}

CASE(ioctl_and_fcntl64)
{
	struct pair pair = open_moved_pair();
	char bytes[8];

	OK(ioctl(pair.server, FIONBIO, &(int){ 1 }));
	CHECK(fcntl64(pair.server, F_GETFL) & O_NONBLOCK);
	CHECK_ERRNO(read(pair.server, bytes, 1), EAGAIN);
	OK(unread(pair.server));
	deliver(pair.client, pair.server, "12345");
	CHECK_EQ(unread(pair.server), 5);
	CHECK_EQ(read(pair.server, bytes, 2), 2);
	CHECK_EQ(unread(pair.server), 3);
	CHECK(receives(pair.server, "345"));

	OK(fcntl64(pair.server, F_SETFL, 0));
	struct task *receiver = task_block(receive_byte, pair.server);

	send_text(pair.client, "x");
	CHECK_EQ(task_finish(receiver), 1);
}

CASE(fionread_counts_what_came_before_a_reset_and_leaves_the_error)
{
	struct pair pair = open_moved_pair();

	deliver(pair.client, pair.server, "12345");
	abort_connection(pair.client);
	CHECK(becomes(pair.server, POLLERR));
	CHECK_EQ(unread(pair.server), 5);
	CHECK(receives(pair.server, "12345"));
	OK(unread(pair.server));
	CHECK_ERRNO(receive_byte(pair.server), ECONNRESET);
	OK(unread(pair.server));
}

CASE(accept4_and_fstat)
{
	int listener = open_listener(), client = dial(local_name(listener));
	union address peer;
	socklen_t size = sizeof(peer);
	int server = accept4(listener, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
	struct stat one, copy, other;

	CHECK(size == size_of(peer) && same_address(peer, local_name(client)));
	CHECK_EQ(fcntl(server, F_GETFD), FD_CLOEXEC);
	CHECK_EQ(fcntl(client, F_GETFD), 0);
	CHECK_ERRNO(receive_byte(server), EAGAIN);
	CHECK(!fstat(server, &one) && !fstat(dup(server), &copy) && !fstat(client, &other));
	CHECK(S_ISSOCK(one.st_mode) && one.st_ino == copy.st_ino && one.st_ino != other.st_ino);
	CHECK(stays_unreadable(server));
	move_pair(client, server);
	CHECK_ERRNO(receive_byte(server), EAGAIN);
}

CASE(duplicates_share_one_socket)
{
	struct pair pair = open_moved_pair();
	int copies[] = { pair.server, dup(pair.server), dup2(pair.server, 30),
			 dup3(pair.server, 31, O_CLOEXEC), fcntl(pair.server, F_DUPFD, 32),
			 fcntl64(pair.server, F_DUPFD_CLOEXEC, 33) };

	set_nonblocking(copies[2]);
	for (int i = 0; i < COUNT(copies); i++) {
		CHECK_ERRNO(receive_byte(copies[i]), EAGAIN);
		CHECK(talks(pair.client, copies[i]));
		OK(close(copies[i]));
	}
	OK(next_receive(pair.client));
}

CASE(duplicates_from_before_connect_and_listen)
{
	int listener = tcp_socket(), client = tcp_socket();
	int listener_copy = dup(listener), client_copy = dup(client);

	OK(connect_to(client, local_name(listening(listener))));
	CHECK(!close(listener) && !close(client));
	move_pair(client_copy, take(listener_copy));
}

CASE(every_way_of_closing_ends_the_stream)
{
	int listener = open_listener();

	for (int way = 0; way < 5; way++) {
		struct pair pair = pair_of(listener, tcp_socket());

		move_pair(pair.client, pair.server);
		send_text(pair.server, "last");
		if (way == 0)
			OK(close_range(pair.server, pair.server, 0));
		else if (way == 1)
			closefrom(pair.server);
		else if (way == 2)
			OK(syscall(SYS_close, pair.server));
		else if (way == 3)
			CHECK_EQ(dup2(STDIN_FILENO, pair.server), pair.server);
		else
			OK(fclose(fdopen(pair.server, "r")));
		CHECK(receives(pair.client, "last"));
		OK(next_receive(pair.client));
	}
}

CASE(sendmmsg_and_recvmmsg)
{
	struct pair pair = open_moved_pair();
	char bytes[] = "abcdef";
	struct iovec parts[] = { { bytes, 2 }, { bytes + 2, 4 }, { bytes, 1 } };
	struct mmsghdr messages[3] = { 0 };

	for (int i = 0; i < COUNT(messages); i++)
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &parts[i], .msg_iovlen = 1 };
	CHECK_EQ(sendmmsg(pair.client, messages, 2, 0), 2);
	CHECK(messages[0].msg_len == 2 && messages[1].msg_len == 4);
	WAIT_UNTIL(unread(pair.server) == 6);
	memset(bytes, 0, sizeof(bytes));
	CHECK_EQ(recvmmsg(pair.server, messages, 3, MSG_WAITFORONE, NULL), 2);
	CHECK(!strcmp(bytes, "abcdef"));
	CHECK_ERRNO(recvmmsg(pair.server, messages, 3, MSG_DONTWAIT, NULL), EAGAIN);
}

static long receive_span(int fd)
{
	return receives_pattern(fd, PATTERN_SPAN);
}

CASE(sendfile_follows_the_offset_or_the_position)
{
	struct pair pair = open_moved_pair();
	struct task *receiver = task_start(receive_span, pair.server);
	int file = memfd_create("payload", 0);
	off_t offset = 1000;

	CHECK_EQ(pwrite(file, pattern(0), PATTERN_SPAN, 0), PATTERN_SPAN);
	CHECK_EQ(sendfile(pair.client, file, NULL, 1000), 1000);
	set_nonblocking(pair.client);
	while (offset < PATTERN_SPAN) {
		CHECK(becomes(pair.client, POLLOUT));
		CHECK(sendfile(pair.client, file, &offset, 2 * PATTERN_SPAN) > 0);
	}
	OK(sendfile(pair.client, file, &offset, 1));
	CHECK_EQ(lseek(file, 0, SEEK_CUR), 1000);
	CHECK(task_finish(receiver));
}

CASE(fortified_forms)
{
	struct pair pair = open_moved_pair();
	struct pollfd entry = { pair.server, POLLIN, 0 };
	char bytes[4] = "";

	OK(__poll_chk(&entry, 1, 0, sizeof(entry)));
	deliver(pair.client, pair.server, "abc");
	CHECK_EQ(__ppoll_chk(&entry, 1, NULL, NULL, sizeof(entry)), 1);
	CHECK_EQ(__read_chk(pair.server, bytes, 1, 4), 1);
	CHECK_EQ(__recv_chk(pair.server, bytes + 1, 1, 3, 0), 1);
	CHECK_EQ(__recvfrom_chk(pair.server, bytes + 2, 1, 2, 0, NULL, NULL), 1);
	CHECK(!strcmp(bytes, "abc"));
	CHECK_EQ(reap(IN_CHILD(__read_chk(pair.server, bytes, 5, 4))) & 127, SIGABRT);
}

static const sigset_t no_signals;

static long by_ppoll(int fd)
{
	return ppoll(&(struct pollfd){ fd, POLLIN, 0 }, 1, NULL, &no_signals);
}

static long by_pselect(int fd)
{
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	return pselect(fd + 1, &readable, NULL, NULL, NULL, &no_signals);
}

static long by_epoll_pwait(int fd)
{
	return epoll_pwait(set_of(fd, EPOLLIN), &(struct epoll_event){ 0 }, 1, -1, &no_signals);
}

static long by_epoll_pwait2(int fd)
{
	return epoll_pwait2(set_of(fd, EPOLLIN), &(struct epoll_event){ 0 }, 1, NULL, &no_signals);
}

CASE(waits_with_a_signal_mask)
{
	long (*const waits[])(int) = { by_ppoll, by_pselect, by_epoll_pwait, by_epoll_pwait2 };
	struct pair pair = open_moved_pair();
	sigset_t blocked;

	CHECK(!sigemptyset(&blocked) && !sigaddset(&blocked, SIGUSR1));
	OK(pthread_sigmask(SIG_BLOCK, &blocked, NULL));
	for (int i = 0; i < COUNT(waits); i++) {
		CHECK_ERRNO(task_interrupt(task_block(waits[i], pair.server), SA_RESTART), EINTR);
		OK(raise(SIGUSR1));
		CHECK_ERRNO(waits[i](pair.server), EINTR);

		struct task *waiter = task_block(waits[i], pair.server);

		send_text(pair.client, "x");
		CHECK_EQ(task_finish(waiter), 1);
		CHECK(receives(pair.server, "x"));
	}
}

static int next_ready(int set)
{
	struct epoll_event event;

	CHECK_EQ(epoll_wait(set, &event, 1, PATIENCE_MS), 1);
	return event.data.fd;
}

static long run_echo(int fd)
{
	echo(fd);
	return 0;
}

CASE(a_busy_connection_hides_no_other_member)
{
	struct pair pair = open_moved_pair();
	int set = set_of(pair.client, EPOLLIN), ends[2];
	char byte = 0;

	OK(pipe(ends));
	add_member(set, ends[0], EPOLLIN);
	task_start(run_echo, pair.server);
	for (int round = 1; round <= 300; round++) {
		int is_pipes = round % 50 == 0;

		CHECK_EQ(write(is_pipes ? ends[1] : pair.client, &byte, 1), 1);
		CHECK_EQ(next_ready(set), is_pipes ? ends[0] : pair.client);
		CHECK_EQ(read(is_pipes ? ends[0] : pair.client, &byte, 1), 1);
	}

	struct task *waiter = task_block(wait_on_set, set);

	CHECK_EQ(write(ends[1], &byte, 1), 1);
	CHECK_EQ(task_finish(waiter), EPOLLIN);
}

CASE(a_set_is_shared_by_its_duplicates)
{
	struct pair pair = open_moved_pair();
	int set = epoll_create1(0), copy = dup(set);
	struct task *waiter = task_block(wait_on_set, set);

	add_member(copy, pair.server, EPOLLIN);
	send_text(pair.client, "x");
	CHECK_EQ(task_finish(waiter), EPOLLIN);
	CHECK_EQ(next_ready(copy), pair.server);
}

CASE(a_socket_may_join_a_set_before_it_listens_or_connects)
{
	int listener = tcp_socket(), client = new_socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK);
	int accepting = set_of(listener, EPOLLIN), reading = set_of(client, EPOLLIN | EPOLLET);

	CHECK_ERRNO(connect_to(client, local_name(listening(listener))), EINPROGRESS);
	CHECK_EQ(next_ready(accepting), listener);

	int server = take(listener);

	CHECK(stays_unreadable(client));
	move_pair(server, client);
	send_text(server, "x");
	CHECK_EQ(next_ready(reading), client);
	CHECK(receives(client, "x"));
}
