/*
 * A stand-in for the ibacm daemon, on threads of the calling process. It fails the case on a
 * request that the real daemon would refuse, and answers with a path that works on RoCE. A case
 * that starts it needs `private_mounts` in its row.
 */
#ifndef COMPAT_IBACM_H
#define COMPAT_IBACM_H

#include <infiniband/verbs.h>

#include <infiniband/sa.h>

/* Marks the stand-in's paths: the kernel's have another hop limit. */
enum { IBACM_HOP_LIMIT = 33 };

/* An entry with this flag is put to the subnet administrator. */
#define IBACM_QUERY_SA (1U << 31)

enum { IBACM_IPV4 = 2, IBACM_IPV6 = 3, IBACM_PATH = 16 };

struct ibacm_entry {
	uint32_t flags;
	uint16_t type, reserved;
	union {
		uint8_t address[64];
		struct ibv_path_record path;
	};
};

struct ibacm_message {
	uint8_t version, opcode, status, scratch[3];
	uint16_t length;
	uint64_t transaction;
	struct ibacm_entry entries[8];
};

enum { IBACM_HEADER_LENGTH = offsetof(struct ibacm_message, entries) };

enum ibacm_transport { IBACM_UNIX, IBACM_TCP };

/* Delivers, or spoils, the correct answer. */
typedef void ibacm_behaviour(int client, struct ibacm_message *answer);

/* Sends `length` bytes, if the client is still there. */
void ibacm_send(int client, const void *bytes, size_t length);
void ibacm_answer(int client, struct ibacm_message *answer);

/* Until it has a behaviour it listens but does not accept, like a daemon that is suspended. */
void ibacm_start(enum ibacm_transport transport, ibacm_behaviour *behaviour);
void ibacm_behave(ibacm_behaviour *behaviour);
/* Closes every socket and leaves the files, like a daemon that has been killed. */
void ibacm_stop(void);

int ibacm_request_count(void);
struct ibacm_message ibacm_last_request(void);

#endif
