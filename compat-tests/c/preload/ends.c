/* The two ends of an echo, in calls so plain that rdma-core's preload can run either. */
#include "support/family.h"

enum { PORT = 7480, PIECE = 8192, PIECES = 128 };

static union address meeting_place(void)
{
	union address address = server_address(AF_INET);

	address.in.sin_port = htons(PORT);
	return address;
}

CASE(server)
{
	int listener = tcp_socket();

	OK(set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1));
	CHECK(!bind_to(listener, meeting_place()) && !listen(listener, 1));

	int fd = accept(listener, NULL, NULL);

	if (getenv("RDMAV_FORK_SAFE"))
		OK(reap(IN_CHILD(echo(fd); close(fd))));
	else
		echo(fd);
	OK(close(fd));
}

CASE(client)
{
	int fd = dial(meeting_place());
	char echoed[PIECE];

	for (size_t done = 0; done < PIECE * PIECES; done += PIECE) {
		CHECK_EQ(write(fd, pattern(done), PIECE), PIECE);
		CHECK_EQ(recv(fd, echoed, PIECE, MSG_WAITALL), PIECE);
		CHECK(!memcmp(echoed, pattern(done), PIECE));
	}
	OK(close(fd));
}
