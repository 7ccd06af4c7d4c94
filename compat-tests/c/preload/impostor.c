/*
 * A process that does not hold a connection meets one of its ends on RDMA, in the peer's place.
 * The case's process becomes that impostor. Its two children, the victim and the peer, hold the
 * connection and take their orders from it.
 */
#include <arpa/inet.h>
#include <endian.h>

#include "cm.h"
#include "said.h"
#include "support/transport.h"

/* The formats of crates/proto/src/migration/wire.rs */

enum { FIRST_PORT = 1024, RECENT = 32, MARKER_SIZE = 48, HAS_DIGEST = 1 << 24 };
static const uint32_t CONTROL = 0x80000000, FROZEN = 0x90000000, SENT = 0xa0000000,
		      DRAINED = 0xb0000000, ABORT = 0xc0000000;

struct hello {
	char magic[8];
	uint64_t tuple, nonce;
};

static uint64_t rotated(uint64_t word, int bits)
{
	return word << bits | word >> (64 - bits);
}

static void sip_rounds(uint64_t *v, int count)
{
	while (count--) {
		v[0] += v[1], v[1] = rotated(v[1], 13) ^ v[0], v[0] = rotated(v[0], 32);
		v[2] += v[3], v[3] = rotated(v[3], 16) ^ v[2];
		v[0] += v[3], v[3] = rotated(v[3], 21) ^ v[0];
		v[2] += v[1], v[1] = rotated(v[1], 17) ^ v[2], v[2] = rotated(v[2], 32);
	}
}

static uint64_t siphash(uint64_t k0, uint64_t k1, const void *bytes, size_t length)
{
	uint64_t v[] = { k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
			 k1 ^ 0x7465646279746573 };

	for (size_t at = 0; at <= length; at += 8) {
		uint64_t word = htole64((uint64_t)length << 56);

		memcpy(&word, (const char *)bytes + at, length - at < 8 ? length - at : 8);
		v[3] ^= le64toh(word);
		sip_rounds(v, 2);
		v[0] ^= le64toh(word);
	}
	v[2] ^= 0xff;
	sip_rounds(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}

enum { END_SIZE = 18 };

static void encode_end(char *bytes, union address address)
{
	memcpy(bytes, mapped(address).in6.sin6_addr.s6_addr, 16);
	memcpy(bytes + 16, &address.in.sin_port, 2);
}

static bool is_lower(union address a, union address b)
{
	char bytes[2][END_SIZE];

	encode_end(bytes[0], a);
	encode_end(bytes[1], b);
	return memcmp(bytes[0], bytes[1], END_SIZE) < 0;
}

static struct hello hello_for(union address lower, union address higher)
{
	char bytes[2 * END_SIZE];
	struct hello hello = { .nonce = 0x0123456789abcdef };

	encode_end(bytes, lower);
	encode_end(bytes + END_SIZE, higher);
	memcpy(hello.magic, "rspmove\1", sizeof(hello.magic));
	hello.tuple = htobe64(siphash(0, 0, bytes, sizeof(bytes)));
	return hello;
}

/* The victim and the peer */

/* The impostor's descriptors for giving orders, and a child's for taking them. */
enum { VICTIM = 100, PEER, ORDERS, SOCKET };

static void put_in_pieces(struct endpoint *end, size_t amount)
{
	for (size_t done = 0; done < amount; done += 8)
		put(end, 8);
}

static void get_nothing(struct endpoint *end, size_t)
{
	CHECK(stays_unreadable(end->fd));
	CHECK_ERRNO(recv(end->fd, &(char){ 0 }, 1, MSG_DONTWAIT), EAGAIN);
}

static void get_marker(struct endpoint *end, size_t)
{
	char marker[MARKER_SIZE];

	CHECK(becomes(end->fd, POLLIN));
	CHECK_EQ(recv(end->fd, marker, sizeof(marker), MSG_WAITALL), sizeof(marker));
	CHECK(memcmp(marker, pattern(end->received), sizeof(marker)));
}

/* TCP has carried all that was received, and nothing else. It counts the FIN as a byte. */
static void get_clean_end(struct endpoint *end, size_t)
{
	size_t received = end->received;

	get_until_end(end, 0);
	CHECK_EQ(end->received, received);
	CHECK_EQ(tcp_bytes_arrived(end->fd), received + 1);
}

static void get_reset(struct endpoint *end, size_t)
{
	CHECK_ERRNO(next_receive(end->fd), ECONNRESET);
}

/* An order gives its step's place here, since addresses change at an exec. */
static step *const steps[] = { put,	   put_in_pieces, get,	     get_nothing,
			       get_marker, get_clean_end, get_reset, end_writing };

struct order {
	size_t step, amount;
};

static void obey_orders(int fd)
{
	struct endpoint end = { .fd = fd };
	union address address = local_name(fd);
	struct order order;

	CHECK_EQ(write(ORDERS, &address, sizeof(address)), sizeof(address));
	while (read(ORDERS, &order, sizeof(order)) > 0) {
		steps[order.step](&end, order.amount);
		CHECK_EQ(write(ORDERS, "", 1), 1);
	}
}

static void order(int child, step *step, size_t amount)
{
	struct order order = { 0, amount };

	while (steps[order.step] != step)
		order.step++;
	CHECK_EQ(write(child, &order, sizeof(order)), sizeof(order));
	CHECK_EQ(next_receive(child), 1);
}

/* Returns 0 in the child. */
static pid_t fork_child(int child)
{
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));

	pid_t pid = fork();

	CHECK(pid >= 0 && dup2(ends[!pid], pid ? child : ORDERS) >= 0);
	CHECK(!close(ends[0]) && !close(ends[1]));
	return pid;
}

enum peer_kind { PLAIN_PEER, PRELOADED_PEER };
enum part { LEADER, FOLLOWER };
/* The roles of the programs without the preload. */
enum { IMPOSTOR = 1, PLAIN };

/* Returns in the impostor, which plays this part and has librdmacm but not the preload. */
static void start(enum part part, enum peer_kind peer)
{
	Dl_info library;

	if (role() < 0)
		exec_again(0, (const char *[]){ "RDMACM_LOG=info", "RDMACM_LOG_FILE=log", NULL });
	if (role() == IMPOSTOR)
		return;
	if (role() == PLAIN) {
		obey_orders(SOCKET);
		exit(0);
	}
	CHECK(dladdr(dlsym(RTLD_DEFAULT, "rdma_create_id"), &library));

	const char *const no_preload[] = { strdup(formatted("LD_PRELOAD=%s", library.dli_fname)), NULL };
	int a = bound_socket(server_address(AF_INET), SOCK_STREAM);
	int b = bound_socket(client_address(AF_INET), SOCK_STREAM);
	/* The end with the lower address follows. */
	int listener = is_lower(local_name(a), local_name(b)) == (part == LEADER) ? a : b;
	int client = listener == a ? b : a;
	union address target = local_name(listener);

	if (!fork_child(VICTIM)) {
		CHECK(!close(client) && !listen(listener, 1));
		obey_orders(take(listener));
		exit(0);
	}
	WAIT_UNTIL(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN));
	OK(close(listener));
	if (!fork_child(PEER)) {
		CHECK(dup2(client, SOCKET) == SOCKET && !close(client) && !close(VICTIM));
		OK(connect_to(SOCKET, target));
		if (peer == PLAIN_PEER)
			exec_again(PLAIN, no_preload);
		obey_orders(SOCKET);
		exit(0);
	}
	OK(close(client));
	exec_again(IMPOSTOR, no_preload);
}

/* The impostor */

enum { OUT = 1024, IN = 100, HELD = 500 };

static struct rdma_cm_id *link_id;
static struct hello own_hello;
/* The leader's and the follower's. */
static uint64_t nonces[2];
/* What the victim had sent and received when the link came up. */
static size_t sent, received;

/* It makes the victim busy, and costs the peer only a few calls. */
static void exchange(void)
{
	order(VICTIM, put_in_pieces, OUT);
	order(PEER, get, OUT);
	order(PEER, put, IN);
	order(VICTIM, get, IN);
}

static void keep_busy(void)
{
	exchange();
	sent += OUT;
	received += IN;
}

static union address address_of_child(int child)
{
	union address address;

	CHECK(becomes(child, POLLIN));
	CHECK_EQ(read(child, &address, sizeof(address)), sizeof(address));
	return address;
}

static union address meeting_place(union address lower, union address higher)
{
	own_hello = hello_for(lower, higher);
	lower.in.sin_port = htons(FIRST_PORT + be64toh(own_hello.tuple) % (UINT16_MAX - FIRST_PORT));
	return lower;
}

static struct rdma_conn_param prepare_link(struct rdma_cm_id *id)
{
	struct ibv_recv_wr receive = { 0 }, *bad;

	link_id = id;
	cm_create_qp(id);
	for (uint32_t i = 0; i < cm_qp_attributes(IBV_QPT_RC).cap.max_recv_wr; i++)
		OK(ibv_post_recv(id->qp, &receive, &bad));
	return (struct rdma_conn_param){
		.private_data = &own_hello, .private_data_len = sizeof(own_hello), .retry_count = 7
	};
}

static void take_hello(const struct rdma_cm_event *event, enum part part)
{
	struct hello hello;

	CHECK(event->param.conn.private_data_len >= sizeof(hello));
	memcpy(&hello, event->param.conn.private_data, sizeof(hello));
	CHECK(!memcmp(&hello, &own_hello, offsetof(struct hello, nonce)));
	nonces[part] = be64toh(own_hello.nonce);
	nonces[!part] = be64toh(hello.nonce);
}

/* The pauses keep a preloaded peer from becoming busy, and so from coming first. */
static void link_as_leader(void)
{
	union address source = address_of_child(PEER);
	union address target = meeting_place(address_of_child(VICTIM), source);
	long give_up = now_ms() + PATIENCE_MS;

	for (source.in.sin_port = 0;; cm_free_id(link_id)) {
		CHECK(now_ms() < give_up);
		keep_busy();
		usleep(400000);

		struct rdma_conn_param parameters =
			prepare_link(cm_client(RDMA_PS_IB, &source.any, &target.any));

		OK(rdma_connect(link_id, &parameters));

		struct rdma_cm_event *event = cm_next_event(link_id->channel);

		if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
			take_hello(event, LEADER);
			OK(rdma_ack_cm_event(event));
			return;
		}
		CHECK_EQ(event->event, RDMA_CM_EVENT_REJECTED);
		OK(rdma_ack_cm_event(event));
	}
}

/* It has the port before a preloaded peer is busy enough to want it. */
static void link_as_follower(void)
{
	union address lower = address_of_child(PEER);
	union address place = meeting_place(lower, address_of_child(VICTIM));
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_IB, &place.any);

	order(PEER, put_in_pieces, OUT);
	order(VICTIM, get, received = OUT);
	WAIT_UNTIL((keep_busy(), poll_one(listener->channel->fd, POLLIN, 200)));

	struct rdma_cm_event *event = cm_await(listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	struct rdma_conn_param parameters = prepare_link(event->id);

	take_hello(event, FOLLOWER);
	OK(rdma_ack_cm_event(event));
	OK(rdma_accept(link_id, &parameters));
	cm_expect(link_id, RDMA_CM_EVENT_ESTABLISHED);
}

static void post(uint32_t message)
{
	struct ibv_send_wr *bad, request = {
		.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = htonl(message)
	};

	OK(ibv_post_send(link_id->qp, &request, &bad));
}

/* It says that so many bytes are in the victim's ring. */
static void claim_data(void)
{
	post(16);
}

static uint32_t next_message(void)
{
	struct ibv_wc completion;

	WAIT_UNTIL(ibv_poll_cq(link_id->recv_cq, 1, &completion) == 1);
	CHECK_EQ(completion.status, IBV_WC_SUCCESS);
	CHECK_EQ(completion.byte_len, 0);
	return ntohl(completion.imm_data);
}

static void check_that_no_data_came(void)
{
	struct ibv_wc completion;

	while (ibv_poll_cq(link_id->recv_cq, 1, &completion) == 1)
		CHECK(completion.status || (ntohl(completion.imm_data) & CONTROL && !completion.byte_len));
}

/* Of the bytes before this place in a stream. */
static uint32_t digest(size_t end)
{
	uint64_t hash = siphash(nonces[LEADER], nonces[FOLLOWER], pattern(end - RECENT), RECENT);

	return HAS_DIGEST | hash % HAS_DIGEST;
}

/* The victim has stopped sending on TCP, and holds bytes that the impostor would like. */
static void freeze(void)
{
	CHECK_EQ(next_message(), FROZEN | sent);
	order(VICTIM, put, HELD);
	post(FROZEN | received);
}

static void check_that_the_stream_is_whole(void)
{
	order(PEER, put, IN);
	order(VICTIM, get, IN);
	order(PEER, get, HELD);
	exchange();
	order(VICTIM, end_writing, 0);
	order(PEER, get_clean_end, 0);
	order(PEER, end_writing, 0);
	order(VICTIM, get_clean_end, 0);
	check_that_no_data_came();
}

static void lead(enum peer_kind peer)
{
	start(LEADER, peer);
	link_as_leader();
	freeze();
	CHECK_EQ(next_message(), SENT | digest(sent));
	CHECK_EQ(next_message(), DRAINED | digest(received));
	claim_data();
	CHECK_EQ(next_message(), ABORT);
	order(VICTIM, get_nothing, 0);
	check_that_the_stream_is_whole();
}

/* The masks spoil the right digests. */
static void follow(enum peer_kind peer, uint32_t kept_bits, uint32_t flipped_bits)
{
	start(FOLLOWER, peer);
	link_as_follower();
	freeze();
	post(SENT | (digest(received) & kept_bits));
	post(DRAINED | ((digest(sent) & kept_bits) ^ flipped_bits));
}

static bool was_logged(const char *text)
{
	char log[1 << 14] = "";
	int file = open("log", O_RDONLY);

	CHECK(read(file, log, sizeof(log) - 1) >= 0 && !close(file));
	return strstr(log, text);
}

static void follow_in_vain(enum peer_kind peer, uint32_t kept_bits, uint32_t flipped_bits)
{
	follow(peer, kept_bits, flipped_bits);
	CHECK_EQ(next_message(), ABORT);
	WAIT_UNTIL(was_logged("the peer has not proved"));
	check_that_the_stream_is_whole();
}

/* It can spoil the connection, but only the peer could answer the marker. */
static void follow_with_the_right_digests(enum peer_kind peer)
{
	follow(peer, ~0u, 0);
	order(PEER, get_marker, 0);
	claim_data();
	order(VICTIM, put, HELD);
	order(VICTIM, get_nothing, 0);
	order(PEER, end_writing, 0);
	order(VICTIM, get_reset, 0);
	check_that_no_data_came();
}

CASE(a_leader_in_a_plain_peers_place)
{
	lead(PLAIN_PEER);
}

CASE(a_leader_in_a_preloaded_peers_place)
{
	lead(PRELOADED_PEER);
}

CASE(a_follower_with_a_wrong_digest_in_a_plain_peers_place)
{
	follow_in_vain(PLAIN_PEER, ~0u, 1);
}

CASE(a_follower_without_digests_in_a_plain_peers_place)
{
	follow_in_vain(PLAIN_PEER, 0, 0);
}

CASE(a_follower_with_a_wrong_digest_in_a_preloaded_peers_place)
{
	follow_in_vain(PRELOADED_PEER, ~0u, 1);
}

CASE(the_right_digests_do_not_win_a_plain_peers_place)
{
	follow_with_the_right_digests(PLAIN_PEER);
}

CASE(the_right_digests_do_not_win_a_preloaded_peers_place)
{
	follow_with_the_right_digests(PRELOADED_PEER);
}
