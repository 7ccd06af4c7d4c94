/*
 * The C end of the Rust echo examples, on whichever library's rsockets it is given.
 *
 *   echo server ADDRESS PORT    sends each client's bytes back to it
 *   echo client ADDRESS PORT    sends its standard input, and prints what comes back
 */
#include <netdb.h>
#include <rdma/rsocket.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char buffer[32 * 1024];

static ssize_t checked(ssize_t result, const char *call)
{
	if (result < 0) {
		perror(call);
		exit(EXIT_FAILURE);
	}
	return result;
}

#define CHECKED(call) checked(call, #call)

static void send_all(int fd, ssize_t size)
{
	for (ssize_t sent = 0; sent < size;)
		sent += CHECKED(rsend(fd, buffer + sent, size - sent, 0));
}

static _Noreturn void serve(int listener)
{
	CHECKED(rlisten(listener, 1));
	for (;;) {
		int fd = CHECKED(raccept(listener, NULL, NULL));

		for (ssize_t size; (size = CHECKED(rrecv(fd, buffer, sizeof(buffer), 0)));)
			send_all(fd, size);
		CHECKED(rclose(fd));
	}
}

static int ask(int fd)
{
	for (ssize_t size; (size = CHECKED(read(STDIN_FILENO, buffer, sizeof(buffer))));) {
		send_all(fd, size);
		for (ssize_t count; size; size -= count) {
			if (!(count = CHECKED(rrecv(fd, buffer, size, 0))))
				return EXIT_FAILURE;
			fwrite(buffer, 1, count, stdout);
		}
	}
	CHECKED(rshutdown(fd, SHUT_WR));
	/* At the end of a stream that both ends have ended, upstream may say ECONNRESET. */
	if (rrecv(fd, buffer, 1, 0) > 0)
		return EXIT_FAILURE;
	return CHECKED(rclose(fd));
}

int main(int argc, char **argv)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *address;

	if (argc != 4 || getaddrinfo(argv[2], argv[3], &hints, &address))
		return EXIT_FAILURE;

	int fd = CHECKED(rsocket(address->ai_family, SOCK_STREAM, 0));

	if (!strcmp(argv[1], "server")) {
		CHECKED(rbind(fd, address->ai_addr, address->ai_addrlen));
		serve(fd);
	}
	CHECKED(rconnect(fd, address->ai_addr, address->ai_addrlen));
	return ask(fd);
}
