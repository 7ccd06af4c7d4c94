#include "ibacm.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "address.h"
#include "case.h"

enum { VERSION = 1, RESOLVE = 1, ANSWER = 0x80, SOURCE = 1, DESTINATION = 2, MAX_CLIENTS = 512 };
enum { NO_DESTINATION = 10 };

_Static_assert(IBACM_HEADER_LENGTH == 16 && sizeof(struct ibacm_entry) == 72, "ibacm's layout");

static struct client {
	int socket;
	pthread_t thread;
} listener, clients[MAX_CLIENTS];
static int client_count;
static _Atomic(ibacm_behaviour *) current_behaviour;
static atomic_int request_count;
static struct ibacm_message last_request;

void ibacm_send(int client, const void *bytes, size_t length)
{
	send(client, bytes, length, MSG_NOSIGNAL);
}

void ibacm_answer(int client, struct ibacm_message *answer)
{
	ibacm_send(client, answer, answer->length);
}

static const struct ibacm_entry *only_entry(const struct ibacm_message *request, uint32_t flag)
{
	size_t count = (request->length - IBACM_HEADER_LENGTH) / sizeof(struct ibacm_entry);
	const struct ibacm_entry *found = NULL;

	for (const struct ibacm_entry *entry = request->entries; count--; entry++) {
		if (entry->flags & flag) {
			CHECK(!found && (entry->type == IBACM_IPV4 || entry->type == IBACM_IPV6));
			found = entry;
		}
	}
	return found;
}

static union ibv_gid gid_of(const struct ibacm_entry *entry)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };
	size_t length = entry->type == IBACM_IPV4 ? 4 : 16;

	memcpy(gid.raw + sizeof(gid) - length, entry->address, length);
	return gid;
}

/* With no source in the request, the daemon picks one and reports it after the path. */
static const struct ibacm_entry *add_source(struct ibacm_message *answer, uint16_t type)
{
	struct ibacm_entry *source = &answer->entries[1];
	bool ipv4 = type == IBACM_IPV4;

	source->flags = SOURCE;
	source->type = type;
	inet_pton(ipv4 ? AF_INET : AF_INET6,
		  case_setting(ipv4 ? "COMPAT_CLIENT_ADDR" : "COMPAT_CLIENT_ADDR6"), source->address);
	answer->length += sizeof(*source);
	return source;
}

static struct ibacm_message answer_to(const struct ibacm_message *request)
{
	const struct ibacm_entry *destination = only_entry(request, DESTINATION);
	const struct ibacm_entry *source = only_entry(request, SOURCE);
	struct ibacm_message answer = {
		.version = VERSION,
		/* The daemon marks its own refusals as answers; its provider does not mark a path. */
		.opcode = RESOLVE,
		.length = IBACM_HEADER_LENGTH + sizeof(struct ibacm_entry),
		.transaction = request->transaction,
		.entries = { {
			.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
			.type = IBACM_PATH,
			.path = {
				.flowlabel_hoplimit = htonl(0x12345 << 8 | IBACM_HOP_LIMIT),
				.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
				.pkey = 0xffff,
				.mtu = 0x80 | IBV_MTU_512,
				.rate = 0x80 | IBV_RATE_10_GBPS,
				.packetlifetime = 0x80 | 17,
			},
		} },
	};
	struct ibv_path_record *path = &answer.entries[0].path;

	if (request->entries[0].type == IBACM_PATH) {
		path->sgid = request->entries[0].path.sgid;
		path->dgid = request->entries[0].path.dgid;
		if (request->entries[0].flags == IBACM_QUERY_SA) {
			/* The daemon returns the request, with the administrator's path in it. */
			CHECK_EQ(request->length, answer.length);
			answer.opcode |= ANSWER;
			answer.entries[0].flags = IBACM_QUERY_SA;
		}
	} else if (destination) {
		path->sgid = gid_of(source ? source : add_source(&answer, destination->type));
		path->dgid = gid_of(destination);
	} else {
		answer.opcode |= ANSWER;
		answer.status = NO_DESTINATION;
		answer.length = IBACM_HEADER_LENGTH;
	}
	return answer;
}

static void *serve(void *argument)
{
	const struct client *client = argument;

	for (;;) {
		struct ibacm_message request = { 0 };
		ssize_t received = recv(client->socket, &request, sizeof(request), 0);

		if (received <= 0)
			return NULL;
		/* The daemon reads once, and drops a client that has sent more than its request. */
		if (received > request.length) {
			shutdown(client->socket, SHUT_RDWR);
			return NULL;
		}
		CHECK_EQ(received, request.length);
		CHECK_EQ((received - IBACM_HEADER_LENGTH) % sizeof(struct ibacm_entry), 0);
		CHECK(request.version == VERSION && request.opcode == RESOLVE && !request.status);

		struct ibacm_message answer = answer_to(&request);
		ibacm_behaviour *behaviour = current_behaviour;

		last_request = request;
		request_count++;
		behaviour(client->socket, &answer);
	}
}

static void *accept_clients(void *unused)
{
	int socket;

	while ((socket = accept(listener.socket, NULL, NULL)) >= 0) {
		CHECK(client_count < MAX_CLIENTS);

		struct client *client = &clients[client_count++];

		client->socket = socket;
		CHECK_EQ(pthread_create(&client->thread, NULL, serve, client), 0);
	}
	return unused;
}

static void publish_port(void)
{
	struct sockaddr_in bound = { 0 };
	socklen_t length = sizeof(bound);
	FILE *file = fopen("/run/ibacm.port", "we");

	CHECK(file);
	CHECK_EQ(getsockname(listener.socket, (struct sockaddr *)&bound, &length), 0);
	fprintf(file, "%u\n", ntohs(bound.sin_port));
	CHECK_EQ(fclose(file), 0);
}

void ibacm_start(enum ibacm_transport transport, ibacm_behaviour *behaviour)
{
	struct sockaddr_un path = { AF_UNIX, "/run/ibacm.sock" };
	bool tcp = transport == IBACM_TCP;

	/* The first time, such a file would be a real daemon's. */
	CHECK(listener.socket || (access(path.sun_path, F_OK) && access("/run/ibacm.port", F_OK)));
	unlink(path.sun_path);
	unlink("/run/ibacm.port");
	listener.socket = socket(tcp ? AF_INET : AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (tcp) {
		CHECK_EQ(bind(listener.socket, address_of("127.0.0.1", 0), sizeof(struct sockaddr_in)), 0);
		publish_port();
	} else {
		CHECK_EQ(bind(listener.socket, (struct sockaddr *)&path, sizeof(path)), 0);
	}
	/* The daemon's own backlog. */
	CHECK_EQ(listen(listener.socket, 0), 0);
	current_behaviour = NULL;
	if (behaviour)
		ibacm_behave(behaviour);
}

void ibacm_behave(ibacm_behaviour *behaviour)
{
	if (!atomic_exchange(&current_behaviour, behaviour))
		CHECK_EQ(pthread_create(&listener.thread, NULL, accept_clients, NULL), 0);
}

static void finish(const struct client *client)
{
	shutdown(client->socket, SHUT_RDWR);
	CHECK_EQ(pthread_join(client->thread, NULL), 0);
	close(client->socket);
}

void ibacm_stop(void)
{
	finish(&listener);
	while (client_count)
		finish(&clients[--client_count]);
}

int ibacm_request_count(void)
{
	return request_count;
}

struct ibacm_message ibacm_last_request(void)
{
	return last_request;
}
