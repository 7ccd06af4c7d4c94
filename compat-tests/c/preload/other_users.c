/*
 * A connection's hand-over socket has a name that every user can see. Each case tells the names
 * of its own connection to its own child, which has become another user.
 */
#include <ctype.h>
#include <grp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "support/family.h"

enum { NOBODY = 65534, PREFIX_LENGTH = 4, BROKER_DIGITS = 12, SERIAL_DIGITS = 4 };

struct name {
	struct sockaddr_un address;
	socklen_t length;
};

static struct name anchor_of(int fd)
{
	struct name name = { .length = sizeof(name.address) };

	OK(syscall(SYS_getsockname, fd, &name.address, &name.length));
	CHECK_EQ(name.address.sun_family, AF_UNIX);
	return name;
}

static struct name broker_of(struct name anchor)
{
	anchor.length = offsetof(struct sockaddr_un, sun_path) + PREFIX_LENGTH + BROKER_DIGITS;
	return anchor;
}

static void become_nobody(void)
{
	case_setting("COMPAT_DISPOSABLE");
	CHECK(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
}

#define AS_NOBODY(...) (case_setting("COMPAT_DISPOSABLE"), IN_CHILD(become_nobody(); __VA_ARGS__))

static int named_socket(const struct name *name)
{
	int fd = new_socket(AF_UNIX, SOCK_STREAM);

	CHECK(!name || !bind(fd, (const struct sockaddr *)&name->address, name->length));
	return fd;
}

static bool is_free(struct name name)
{
	int fd = named_socket(NULL), result = bind(fd, (struct sockaddr *)&name.address, name.length);

	return !close(fd) && !result;
}

static int call(struct name broker, const struct name *from)
{
	int fd = named_socket(from);

	OK(connect(fd, (struct sockaddr *)&broker.address, broker.length));
	send(fd, "forged", 6, MSG_NOSIGNAL);
	return fd;
}

static void expect_refusal(struct name broker, const struct name *from)
{
	CHECK(is_cut_off(call(broker, from)));
}

CASE(a_caller_without_the_exact_name_is_refused)
{
	struct pair pair = open_pair();
	struct name anchor = anchor_of(pair.server), upper = anchor, plus = anchor;

	for (size_t i = PREFIX_LENGTH; i < sizeof(upper.address.sun_path); i++)
		upper.address.sun_path[i] = toupper(upper.address.sun_path[i]);
	/* The serial's second byte is 0, and "+0" is a way to write that. */
	plus.address.sun_path[PREFIX_LENGTH + BROKER_DIGITS + SERIAL_DIGITS / 2] = '+';
	deliver(pair.client, pair.server, "private");
	OK(reap(AS_NOBODY(
		CHECK_ERRNO(bind(named_socket(NULL), (struct sockaddr *)&anchor.address, anchor.length),
			    EADDRINUSE);
		expect_refusal(broker_of(anchor), NULL); expect_refusal(broker_of(anchor), &upper);
		expect_refusal(broker_of(anchor), &plus))));
	CHECK(receives(pair.server, "private") && talks(pair.server, pair.client));
}

CASE(the_name_of_a_closed_anchor_gives_nothing)
{
	struct pair pair = open_pair();
	struct name anchor = anchor_of(pair.server);

	deliver(pair.client, pair.server, "private");
	/* The preload does not see this, so the connection stays. */
	OK(UNSEEN(close)(pair.server));
	OK(reap(AS_NOBODY(expect_refusal(broker_of(anchor), &anchor))));
	CHECK(stays_unreadable(pair.client));
}

CASE(callers_that_say_nothing_hold_nobody_up)
{
	struct pair pair = open_pair();
	struct name broker = broker_of(anchor_of(pair.server));

	OK(reap(AS_NOBODY(for (int i = 0; i < 200; i++) OK(connect(
		named_socket(NULL), (struct sockaddr *)&broker.address, broker.length)))));
	OK(reap(IN_CHILD(send_text(pair.server, "relayed"))));
	CHECK(receives(pair.client, "relayed"));
}

static void check_worker(void (*confine)(void))
{
	struct pair pair = open_pair();
	pid_t worker = IN_CHILD(close(pair.client); confine(); echo(pair.server));

	/* The owner keeps its descriptor, so that it is the worker that calls. */
	send_text(pair.client, "ping");
	CHECK(receives(pair.client, "ping") && !close(pair.server) && is_echoed(pair.client));
	OK(reap(worker));
}

static void lose_descriptors(void)
{
	become_nobody();
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }));
}

static void leave_network(void)
{
	OK(unshare(CLONE_NEWNET));
	become_nobody();
}

CASE(a_worker_of_another_user_takes_its_connection)
{
	case_setting("COMPAT_DISPOSABLE");
	check_worker(become_nobody);
	check_worker(lose_descriptors);
	check_worker(leave_network);
}

static void tell(int pipe_end)
{
	CHECK_EQ(write(pipe_end, "", 1), 1);
}

static void hear(int pipe_end)
{
	CHECK_EQ(read(pipe_end, &(char){ 0 }, 1), 1);
}

/* Takes every call until the orphan has ended. None may bring a byte. */
static void impersonate(struct name broker, int ready, int orphans_end)
{
	int listener = named_socket(&broker);
	struct pollfd entries[] = { { listener, POLLIN, 0 }, { orphans_end, POLLIN, 0 } };

	OK(listen(listener, 8));
	tell(ready);
	while (poll(entries, 2, -1) > 0 && entries[0].revents) {
		int fd = accept(listener, NULL, NULL);

		send(fd, "forged", 6, MSG_NOSIGNAL);
		CHECK(is_cut_off(fd));
	}
}

/* The owner is killed, another user binds its broker's name, and then its child runs `body`. */
static void check_orphan(void (*body)(int fd))
{
	struct name anchor;
	int names[2], ready[2], alive[2];
	pid_t orphan;

	case_setting("COMPAT_DISPOSABLE");
	CHECK(!pipe(names) && !pipe(ready) && !pipe(alive) && !prctl(PR_SET_CHILD_SUBREAPER, 1));
	reap(IN_CHILD(int fd = open_pair().server; anchor = anchor_of(fd);
		      orphan = IN_CHILD(hear(ready[0]); body(fd));
		      CHECK_EQ(write(names[1], &orphan, sizeof(orphan)), sizeof(orphan));
		      CHECK_EQ(write(names[1], &anchor, sizeof(anchor)), sizeof(anchor));
		      raise(SIGKILL)));
	CHECK(!close(alive[1]) && !close(names[1]));
	CHECK_EQ(read(names[0], &orphan, sizeof(orphan)), sizeof(orphan));
	CHECK_EQ(read(names[0], &anchor, sizeof(anchor)), sizeof(anchor));
	/* The orphan closes its copy of the broker as it starts. */
	WAIT_UNTIL(is_free(broker_of(anchor)));
	OK(reap(AS_NOBODY(impersonate(broker_of(anchor), ready[1], alive[0]))));
	OK(reap(orphan));
}

static void use_in_vain(int fd)
{
	CHECK_EQ(send(fd, "private", 7, MSG_NOSIGNAL), -1);
	CHECK(recv(fd, &(char){ 0 }, 1, 0) <= 0);
}

static void use_without_a_probe(int fd)
{
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, 0 }));
	use_in_vain(fd);
}

static void use_without_the_preload(int fd)
{
	CHECK_EQ(dup2(fd, STDOUT_FILENO), STDOUT_FILENO);
	execle("/bin/sh", "sh", "-c", "trap '' PIPE; ! echo private", NULL, (char *[]){ NULL });
	FAIL("exec");
}

CASE(an_orphan_does_not_talk_to_another_users_broker)
{
	check_orphan(use_in_vain);
	check_orphan(use_without_a_probe);
	check_orphan(use_without_the_preload);
}
