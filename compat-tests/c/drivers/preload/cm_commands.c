/*
 * Follows each QP's connection in the commands that go to the kernel's connection manager, so that
 * the model does not depend on which librdmacm sends them.
 */
#include <rdma/rdma_user_cm.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "shim.h"

/* rdma_cma.h, which has this number, cannot be included beside the kernel's header. */
enum { EVENT_DISCONNECTED = 10 };

struct command {
	struct rdma_ucm_cmd_hdr header;
	union {
		struct rdma_ucm_connect connect;
		struct rdma_ucm_accept accept;
		struct rdma_ucm_get_event get_event;
	};
};

struct link {
	uint32_t qp_number, cm_id;
};

static bool is_cm_device(int fd)
{
	static _Atomic dev_t device;
	struct stat file;
	int error = errno;

	if (!device && !stat("/dev/infiniband/rdma_cm", &file))
		device = file.st_rdev;

	bool is_it = !fstat(fd, &file) && S_ISCHR(file.st_mode) && file.st_rdev == device;

	errno = error;
	return is_it;
}

/* Gives the command's number, or -1 for any other write. Most are told apart by their length. */
static int parse(int fd, const void *bytes, size_t length, struct command *command)
{
	size_t body = length - sizeof(command->header);

	if (!personality ||
	    (body != sizeof(command->connect) && body != sizeof(command->accept) &&
	     body != sizeof(command->get_event)) ||
	    !is_cm_device(fd))
		return -1;
	memcpy(command, bytes, length);
	return command->header.cmd;
}

static void connect_qp(struct qp *qp, const void *argument)
{
	const struct link *link = argument;

	if (qp->number == link->qp_number) {
		qp->cm_id = link->cm_id;
		qp->is_connected = true;
	}
}

static void disconnect_qp(struct qp *qp, const void *cm_id)
{
	if (!qp->is_connected || qp->cm_id != *(const uint32_t *)cm_id)
		return;
	if (personality->is_iwarp)
		qp->is_closed = true;
	qp->is_disconnected = true;
	collect_for_qp(qp);
}

/* Another thread may fetch the outcome before the command returns. */
static void before_command(int fd, const void *bytes, size_t length)
{
	struct command command;
	int number = length > sizeof(command.header) + sizeof(command.get_event) ?
			     parse(fd, bytes, length, &command) : -1;

	if (number == RDMA_USER_CM_CMD_CONNECT)
		for_each_qp(connect_qp, &(struct link){ command.connect.conn_param.qp_num, command.connect.id });
	else if (number == RDMA_USER_CM_CMD_ACCEPT && command.accept.conn_param.valid)
		for_each_qp(connect_qp, &(struct link){ command.accept.conn_param.qp_num, command.accept.id });
}

static void after_command(int fd, const void *bytes, size_t length)
{
	struct command command;

	if (parse(fd, bytes, length, &command) != RDMA_USER_CM_CMD_GET_EVENT)
		return;

	const struct rdma_ucm_event_resp *event = (void *)(uintptr_t)command.get_event.response;

	if (event->event == EVENT_DISCONNECTED)
		for_each_qp(disconnect_qp, &event->id);
}

ssize_t write(int fd, const void *bytes, size_t length)
{
	before_command(fd, bytes, length);

	ssize_t result = REAL(write)(fd, bytes, length);

	if (result > 0)
		after_command(fd, bytes, length);
	return result;
}

/* The kernel runs a command for each vector. */
ssize_t writev(int fd, const struct iovec *vectors, int count)
{
	if (!is_cm_device(fd))
		return REAL(writev)(fd, vectors, count);
	for (int i = 0; i < count; i++)
		before_command(fd, vectors[i].iov_base, vectors[i].iov_len);

	ssize_t result = REAL(writev)(fd, vectors, count), left = result;

	for (int i = 0; i < count && left > 0; left -= vectors[i++].iov_len)
		after_command(fd, vectors[i].iov_base, vectors[i].iov_len);
	return result;
}
