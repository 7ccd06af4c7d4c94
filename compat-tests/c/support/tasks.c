#include "tasks.h"

#include <sys/prctl.h>
#include <sys/wait.h>

static atomic_int signals_handled;

static void *run_task(void *argument)
{
	struct task *task = argument;

	task->id = gettid();
	task->result = task->call(task->fd);
	task->error = errno;
	task->done = true;
	return NULL;
}

struct task *task_start(long (*call)(int fd), int fd)
{
	static struct task pool[64];
	static atomic_int used;
	int index = used++;

	CHECK(index < COUNT(pool));

	struct task *task = &pool[index];

	task->call = call;
	task->fd = fd;
	OK(pthread_create(&task->thread, NULL, run_task, task));
	return task;
}

static bool is_asleep(const struct task *task)
{
	char path[64], state = 0;

	if (task->done)
		FAIL("the call did not block: it gave %ld (%s)", task->result, strerror(task->error));
	snprintf(path, sizeof(path), "/proc/self/task/%d/stat", task->id);

	FILE *file = fopen(path, "re");

	if (!file)
		return false;

	int fields = fscanf(file, "%*d (%*[^)]) %c", &state);

	fclose(file);
	return fields == 1 && state == 'S';
}

static void await_sleep(const struct task *task)
{
	/* One look could catch a short wait for a lock on the way in. */
	for (int looks = 0; looks < 3; looks++) {
		usleep(1000);
		WAIT_UNTIL(is_asleep(task));
	}
}

struct task *task_block(long (*call)(int fd), int fd)
{
	struct task *task = task_start(call, fd);

	await_sleep(task);
	return task;
}

long task_finish(struct task *task)
{
	WAIT_UNTIL(task->done);
	OK(pthread_join(task->thread, NULL));
	errno = task->error;
	return task->result;
}

void task_cancel(struct task *task)
{
	void *outcome = NULL;

	OK(pthread_cancel(task->thread));
	WAIT_UNTIL(!pthread_tryjoin_np(task->thread, &outcome));
	CHECK(outcome == PTHREAD_CANCELED);
}

static void count_signal(int number)
{
	signals_handled += number == SIGUSR1;
}

static void signal_task(const struct task *task, int flags)
{
	struct sigaction action = { .sa_handler = count_signal, .sa_flags = flags };

	OK(sigaction(SIGUSR1, &action, NULL));
	pthread_kill(task->thread, SIGUSR1);
}

long task_interrupt(struct task *task, int flags)
{
	WAIT_UNTIL((signal_task(task, flags), usleep(5000), task->done));
	return task_finish(task);
}

void task_restart(struct task *task)
{
	int before = signals_handled;

	signal_task(task, SA_RESTART);
	WAIT_UNTIL(signals_handled > before);
	await_sleep(task);
}

long receive_byte(int fd)
{
	char byte;

	return net.recv(fd, &byte, 1, 0);
}

long accept_one(int fd)
{
	return net.accept(fd, NULL, NULL);
}

long close_socket(int fd)
{
	return net.close(fd);
}

long send_until_error(int fd)
{
	long sent;

	while ((sent = net.send(fd, pattern(0), PATTERN_SPAN, MSG_NOSIGNAL)) > 0)
		;
	return sent;
}

long send_span(int fd)
{
	return net.send(fd, pattern(0), PATTERN_SPAN, MSG_NOSIGNAL);
}

long poll_for_input(int fd)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	return net.poll(&entry, 1, -1) < 0 ? -1 : entry.revents;
}

long wait_on_set(int set)
{
	struct epoll_event event = { 0 };

	return net.epoll_wait(set, &event, 1, -1) < 0 ? -1 : (long)event.events;
}

long select_for_input(int fd)
{
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	return net.select(fd + 1, &readable, NULL, NULL, NULL);
}

struct peer peer_fork(void (*body)(int fd))
{
	int orders[2], reports[2];
	union address target;

	CHECK(!pipe(orders) && !pipe(reports));

	pid_t pid = fork();

	CHECK(pid >= 0);
	if (pid) {
		CHECK(!close(orders[0]) && !close(reports[1]));
		return (struct peer){ pid, orders[1], reports[0] };
	}
	CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL) && !close(orders[1]));
	CHECK_EQ(read(orders[0], &target, sizeof(target)), sizeof(target));

	int fd = dial(target);

	await_eager_move(fd);
	CHECK_EQ(write(reports[1], "", 1), 1);
	if (body)
		body(fd);
	for (;;)
		pause();
}

int peer_accept(struct peer peer)
{
	int listener = open_listener();
	union address target = local_name(listener);
	char connected;

	CHECK_EQ(write(peer.orders, &target, sizeof(target)), sizeof(target));

	int fd = take(listener);

	await_eager_move(fd);
	CHECK_EQ(read(peer.reports, &connected, 1), 1);
	return fd;
}

static int status_of(struct peer peer)
{
	int status = -1;

	WAIT_UNTIL(waitpid(peer.pid, &status, WNOHANG) == peer.pid);
	return status;
}

void peer_kill(struct peer peer)
{
	OK(kill(peer.pid, SIGKILL));
	CHECK_EQ(status_of(peer), SIGKILL);
}

void peer_await_exit(struct peer peer)
{
	OK(status_of(peer));
}
