/* RS_RDMA, RS_PEERS and preload_config, and what the log says. Each row runs in a new program. */
#include <arpa/inet.h>
#include <linux/io_uring.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "address.h"
#include "said.h"
#include "support/transport.h"

#define CONFIG "/etc/rdma/rsocket/preload_config"
#define EAGER "RS_RDMA=eager"

enum transport { TCP, RDMA_WHEN_BUSY, RDMA_AT_ONCE };

struct row {
	/* In these, $S and $C are the server's and the client's address, and $P the server's port. */
	const char *variables[2];
	enum transport transport;
	/* Part of the reason for staying on TCP, and part of the only warning. */
	const char *reason, *warning;
	/* The text of preload_config. */
	const char *config;
	int family;
};

static char *expanded(const char *text, int family, int port)
{
	const char *server = case_setting(family == AF_INET6 ? "COMPAT_SERVER_ADDR6" : "COMPAT_SERVER_ADDR");
	const char *client = case_setting(family == AF_INET6 ? "COMPAT_CLIENT_ADDR6" : "COMPAT_CLIENT_ADDR");
	char *result;
	size_t length;
	FILE *out = open_memstream(&result, &length);

	for (; *text; text++) {
		if (*text != '$')
			fputc(*text, out);
		else if (*++text == 'P')
			fprintf(out, "%d", port);
		else
			fputs(*text == 'S' ? server : client, out);
	}
	fclose(out);
	return result;
}

static const char *log_text(void)
{
	int file = open("log", O_RDONLY | O_CREAT, 0600);
	const char *text = said_in(file);

	OK(close(file));
	return text;
}

/* Whether one line has both parts. */
static bool has_line(const char *text, const char *start, const char *later)
{
	for (; (text = strstr(text, start)); text++)
		if (memmem(text, strcspn(text, "\n"), later, strlen(later)))
			return true;
	return false;
}

static void check_log(const struct row *row)
{
	const char *text = log_text();

	CHECK(row->warning ? has_line(text, " warn: ", row->warning) : !strstr(text, " warn: "));
	CHECK(!row->reason || has_line(text, "uses TCP: ", row->reason));
	CHECK_EQ(has_line(text, "connection to", "uses RDMA: "), row->transport != TCP);
	CHECK_EQ(has_line(text, "connection from", "uses RDMA: "), row->transport != TCP);
}

static void check_row(const struct row *row, int port)
{
	int family = row->family ?: AF_INET, listener = new_socket(family, SOCK_STREAM);
	union address address = server_address(family);

	address.in.sin_port = htons(port);
	OK(set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1));
	CHECK(!bind_to(listener, address) && !listen(listener, 1));

	struct pair pair = pair_of(listener, bound_socket(client_address(family), SOCK_STREAM));
	struct connection ends = { endpoint_of(pair.client), endpoint_of(pair.server) };

	/* The first call waits for an eager move, whose own bytes on TCP are then past. */
	round_trips(ends, 1);
	if (row->transport == RDMA_AT_ONCE)
		CHECK_EQ(is_on_rdma(ends), on_rdma);
	else
		CHECK(is_on_tcp(ends));
	if (row->transport == RDMA_WHEN_BUSY)
		moved(ends);
	else if (row->transport == TCP)
		check_stays_on_tcp(ends, strcmp(getenv("RS_RDMA") ?: "", "eager") ? MOVE_MS : 0);
	if (on_rdma)
		check_log(row);
}

static void write_config(const char *text)
{
	case_setting("COMPAT_DISPOSABLE");
	mkdir("/etc/rdma", 0755);
	mkdir("/etc/rdma/rsocket", 0755);

	FILE *file = fopen(CONFIG, "w");

	CHECK(file && fputs(text, file) >= 0 && !fclose(file));
}

static void start_row(const struct row *row, int index, int port)
{
	const char *variables[8] = { "RDMACM_LOG=info", "RDMACM_LOG_FILE=log", "RS_CONNECT_TIMEOUT_MS=10000",
				     expanded("PORT=$P", AF_INET, port) };

	for (int i = 0; i < COUNT(row->variables) && row->variables[i]; i++)
		variables[4 + i] = expanded(row->variables[i], row->family, port);
	exec_again(index, variables);
}

static void check_rows(const struct row *rows, int count)
{
	if (role() >= 0) {
		check_row(&rows[role()], atoi(case_setting("PORT")));
		return;
	}
	for (int i = 0, port = address_port(); i < count; i++) {
		printf("row %d\n", i);
		if (rows[i].config)
			write_config(rows[i].config);

		int status = reap(IN_CHILD(start_row(&rows[i], i, port)));

		CHECK(!rows[i].config || !unlink(CONFIG));
		if (status)
			FAIL("row %d, whose log is:\n%s", i, log_text());
		unlink("log");
	}
}

#define CHECK_ROWS(...)                                      \
	do {                                                 \
		static const struct row rows[] = { __VA_ARGS__ }; \
		check_rows(rows, COUNT(rows));               \
	} while (0)

CASE(rs_rdma_chooses_when)
{
	CHECK_ROWS({ { "RS_RDMA=auto" }, .transport = RDMA_WHEN_BUSY, .reason = "busy" },
		   { { EAGER }, .transport = RDMA_AT_ONCE },
		   { { "RS_RDMA=off" }, .reason = "RS_RDMA" });
}

CASE(rs_rdma_is_read_leniently)
{
	CHECK_ROWS({ { "RS_RDMA= Eager\r\n" }, .transport = RDMA_AT_ONCE },
		   { { "RS_RDMA=" }, .transport = RDMA_WHEN_BUSY },
		   { { "RS_RDMA=OFF " }, .reason = "RS_RDMA" });
}

CASE(a_malformed_rs_rdma_is_named_and_means_off)
{
	CHECK_ROWS({ { "RS_RDMA=eagerly" }, .reason = "RS_RDMA", .warning = "eagerly" });
}

#define SELECTS(peers, ...) { { EAGER, "RS_PEERS=" peers }, .transport = RDMA_AT_ONCE, __VA_ARGS__ }
#define LEAVES(peers, ...) { { EAGER, "RS_PEERS=" peers }, .reason = "RS_PEERS", __VA_ARGS__ }

CASE(rs_peers_selects_subnets_and_ports)
{
	CHECK_ROWS(SELECTS("$S/8:$P"), SELECTS(":$P"), SELECTS(" 198.51.100.0/24:1 , $S,$C\r\n"),
		   LEAVES("198.51.100.0/24"), LEAVES("$S/8:1"), LEAVES(":1,198.51.100.0/24:$P"));
}

CASE(rs_peers_selects_ipv6_subnets)
{
	CHECK_ROWS(SELECTS("$S/16", .family = AF_INET6), SELECTS("[$S]/16:$P", .family = AF_INET6),
		   LEAVES("0.0.0.0/0", .family = AF_INET6), LEAVES("3fff::/20"));
}

CASE(a_malformed_peer_is_named_and_selects_nothing)
{
	CHECK_ROWS(LEAVES("$S/33", .warning = "/33"), LEAVES(":65536", .warning = "65536"),
		   LEAVES("everyone", .warning = "everyone"), LEAVES("$S/8:", .warning = "/8:"),
		   SELECTS("everyone,:$P", .warning = "everyone"));
}

#define CONFIG_SELECTS(text, ...) { { EAGER }, .transport = RDMA_AT_ONCE, .config = text, __VA_ARGS__ }
#define CONFIG_LEAVES(text, ...) { { EAGER }, .reason = "preload_config", .config = text, __VA_ARGS__ }

CASE(preload_config_selects_programs)
{
	CHECK_ROWS(CONFIG_SELECTS("# no rule\n\n"),
		   CONFIG_SELECTS("other * * *\r\n\r\n  SETTINGS\tinet Stream ipproto_tcp \r\n"),
		   CONFIG_LEAVES("other * * *\n"), CONFIG_LEAVES("* AF_INET6 * *\n* * SOCK_DGRAM *\n"));
}

CASE(a_malformed_rule_is_named_and_selects_nothing)
{
	CHECK_ROWS(CONFIG_LEAVES("settings everything\n", .warning = "settings everything"),
		   CONFIG_SELECTS("other AF_NONE * *\nset * * *", .warning = "AF_NONE"));
}

CASE(the_queues_sizes_may_be_set)
{
	CHECK_ROWS({ { "RS_SQ_SIZE=16", "RS_RQ_SIZE= 24\r" }, .transport = RDMA_WHEN_BUSY },
		   { { EAGER, "RS_INLINE=many" }, .transport = RDMA_AT_ONCE, .warning = "RS_INLINE=many" });
}

static bool is_logging(void)
{
	if (role() < 0)
		exec_again(0, (const char *[]){ "RDMACM_LOG=info", "RDMACM_LOG_FILE=log", NULL });
	return on_rdma;
}

static const char *text_of(union address address)
{
	return formatted("%s:%d", inet_ntoa(address.in.sin_addr), ntohs(address.in.sin_port));
}

CASE(each_change_of_transport_is_logged_with_its_reason)
{
	bool has_log = is_logging();
	struct connection ends = moved(open_connection());
	const char *to = strdupa(formatted("connection to %s uses ", text_of(ends.client->remote)));
	const char *from = strdupa(formatted("connection from %s uses ", text_of(ends.client->local)));

	CHECK(fdopen(ends.client->fd, "r"));
	CHECK(is_on_tcp(ends));
	if (has_log) {
		const char *text = log_text();

		CHECK_TEXT(text, to, "TCP: ", to, "RDMA: ", to, "TCP: ", "stdio");
		CHECK_TEXT(text, from, "TCP: ", from, "RDMA: ", from, "TCP: ", "peer");
		CHECK(!strstr(text, " warn: "));
	}
}

CASE(loopback_stays_on_tcp_without_a_warning)
{
	bool has_log = is_logging();
	union address loopback = { .in = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } } };

	check_stays_on_tcp(connection_at(NULL, NULL, loopback, loopback, loopback), MOVE_MS);
	CHECK(!has_log || (has_line(log_text(), "uses TCP: ", "loopback") && !strstr(log_text(), " warn: ")));
}

static long open_ring(void)
{
	return syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){ 0 });
}

CASE(a_program_with_io_uring_goes_back_to_tcp)
{
	bool has_log = is_logging();
	struct connection ends = moved(open_connection());

	fill_both_ways(ends);
	if (open_ring() < 0)
		case_skip("the kernel refuses io_uring");
	get_unseen(ends.client, in_flight(ends.server, ends.client));
	drain_both_ways(ends);
	check_stays_on_tcp(ends, MOVE_AGAIN_MS);
	CHECK(!has_log || has_line(log_text(), "uses TCP: ", "io_uring"));
}

CASE(io_uring_may_be_refused)
{
	if (role() < 0)
		exec_again(0, (const char *[]){ "RS_REFUSE_IO_URING=1", NULL });
	if (on_rdma)
		CHECK_ERRNO(open_ring(), ENOSYS);
	moved(open_connection());
}
