/* The ACK time-out and the retry counts that a QP ends up with. */
#include <stdlib.h>

#include "said.h"

static void set_ack_timeout(struct rdma_cm_id *id, uint8_t value)
{
	CHECK_EQ(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &value, 1), 0);
}

static void check_qp(struct rdma_cm_id *id, int timeout, int retries, int rnr_retries)
{
	struct ibv_qp_attr attributes = cm_query_qp(id->qp);

	CHECK_EQ(attributes.timeout, timeout);
	CHECK_EQ(attributes.retry_cnt, retries);
	CHECK_EQ(attributes.rnr_retry, rnr_retries);
}

CASE(the_settings_reach_both_ends_and_a_programs_own_time_out_wins)
{
	setenv("RDMACM_ACK_TIMEOUT", "21", 1);
	setenv("RDMACM_RETRY_COUNT", " 3\r", 1);
	setenv("RDMACM_RNR_RETRY_COUNT", "5", 1);

	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	set_ack_timeout(pair.client, 22);
	cm_connect(&pair);
	check_qp(pair.client, 22, 3, 5);
	check_qp(pair.server, 21, 3, 5);
}

CASE(a_listeners_time_out_reaches_the_qps_that_it_accepts)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_RTS };
	int mask;

	set_ack_timeout(pair.listener, 23);
	cm_request(&pair, NULL);
	CHECK_EQ(rdma_init_qp_attr(pair.server, &attributes, &mask), 0);
	CHECK_EQ(attributes.timeout, 23);
	cm_accept(&pair, NULL);
	check_qp(pair.server, 23, 7, 7);
}

CASE(a_value_out_of_range_is_named)
{
	said_start("warn");
	setenv("RDMACM_RETRY_COUNT", "8", 1);
	setenv("RDMACM_RNR_RETRY_COUNT", "Off", 1);

	struct cm_pair pair = cm_open(AF_INET);

	SAID("RDMACM_RETRY_COUNT=8 is ignored", "0 to 7");
	CHECK_EQ(cm_query_qp(pair.client->qp).retry_cnt, 7);
}
