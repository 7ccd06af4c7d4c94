/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The RDMA connection manager: from an IP address to a connected queue pair.
 *
 * Unless it says otherwise, a call returns 0, or -1 with errno set. An id on an event channel
 * reports how an operation ended as an event. An id without one is synchronous: the call
 * blocks until then, and leaves the event in id->event.
 */
#ifndef RDMA_CMA_H
#define RDMA_CMA_H

#include <netinet/in.h>
#include <sys/socket.h>

#include <infiniband/verbs.h>
#include <infiniband/sa.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Ids ---- */

enum rdma_port_space {
	RDMA_PS_IPOIB = 0x0002, /* datagrams that interoperate with IPoIB */
	RDMA_PS_TCP = 0x0106,   /* reliable connections */
	RDMA_PS_UDP = 0x0111,   /* unreliable datagrams and multicast */
	RDMA_PS_IB = 0x013F     /* any InfiniBand service */
};

/* An InfiniBand service id holds a port space above a 16-bit port. */
#define RDMA_IB_IP_PORT_MASK 0xFFFFULL
#define RDMA_IB_IP_PS_MASK 0xFFFFFFFFFFFF0000ULL
#define RDMA_IB_IP_PS_TCP 0x01060000ULL
#define RDMA_IB_IP_PS_UDP 0x01110000ULL
#define RDMA_IB_PS_IB 0x013F0000ULL

/* The Q_Key of every QP and multicast group in RDMA_PS_UDP. */
#define RDMA_UDP_QKEY 0x01234567

struct rdma_event_channel {
	int fd; /* readable while an event waits; O_NONBLOCK may be set on it */
};

struct rdma_ib_addr {
	union ibv_gid sgid;
	union ibv_gid dgid;
	__be16 pkey;
};

struct rdma_addr {
	__extension__ union {
		struct sockaddr src_addr;
		struct sockaddr_in src_sin;
		struct sockaddr_in6 src_sin6;
		struct sockaddr_storage src_storage;
	};
	__extension__ union {
		struct sockaddr dst_addr;
		struct sockaddr_in dst_sin;
		struct sockaddr_in6 dst_sin6;
		struct sockaddr_storage dst_storage;
	};
	union {
		struct rdma_ib_addr ibaddr;
	} addr;
};

struct rdma_route {
	struct rdma_addr addr;
	struct ibv_sa_path_rec *path_rec; /* num_paths of them, the primary first */
	int num_paths;
};

/* One end of a connection, or a listener. */
struct rdma_cm_id {
	struct ibv_context *verbs; /* null until the id is tied to one device */
	struct rdma_event_channel *channel;
	void *context; /* the program's own */
	struct ibv_qp *qp;
	struct rdma_route route;
	enum rdma_port_space ps;
	uint8_t port_num;
	struct rdma_cm_event *event; /* the latest event of a synchronous id */
	/* These four are set where the library made the completion queue. */
	struct ibv_comp_channel *send_cq_channel;
	struct ibv_cq *send_cq;
	struct ibv_comp_channel *recv_cq_channel;
	struct ibv_cq *recv_cq;
	struct ibv_srq *srq;
	struct ibv_pd *pd;
	enum ibv_qp_type qp_type;
};

/* Returns null on failure. */
struct rdma_event_channel *rdma_create_event_channel(void);
/* Destroy the channel's ids first. */
void rdma_destroy_event_channel(struct rdma_event_channel *channel);

/* A null channel makes the id synchronous. */
int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps);
/* Both wait until the id's events have been acknowledged. */
int rdma_destroy_id(struct rdma_cm_id *id);
int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel);

/* A null-terminated list of the contexts that ids use, or null. The library closes them. */
struct ibv_context **rdma_get_devices(int *num_devices);
void rdma_free_devices(struct ibv_context **list);

/* Levels of rdma_set_option. */
enum { RDMA_OPTION_ID = 0, RDMA_OPTION_IB = 1 };

/* Options of RDMA_OPTION_ID, with the type of the value. */
enum {
	RDMA_OPTION_ID_TOS = 0,        /* uint8_t: type of service */
	RDMA_OPTION_ID_REUSEADDR = 1,  /* int: like SO_REUSEADDR */
	RDMA_OPTION_ID_AFONLY = 2,     /* int: like IPV6_V6ONLY */
	RDMA_OPTION_ID_ACK_TIMEOUT = 3 /* uint8_t n: 4.096 microseconds times 2^n */
};

/* Options of RDMA_OPTION_IB. */
enum {
	RDMA_OPTION_IB_PATH = 1 /* struct ibv_path_data[]: the route to use */
};

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen);

/* ---- Addresses and routes ---- */

/* An address other than a wildcard or loopback also ties the id to its device. */
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr);
/* Finds the device that reaches dst_addr; src_addr may be null. Ends in an ADDR_ event. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms);
/* Finds the path to the resolved address. Ends in a ROUTE_ event. */
int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms);

/* In network byte order, or 0 while there is none. */
__be16 rdma_get_src_port(struct rdma_cm_id *id);
__be16 rdma_get_dst_port(struct rdma_cm_id *id);

static inline struct sockaddr *rdma_get_local_addr(struct rdma_cm_id *id)
{
	return &id->route.addr.src_addr;
}

static inline struct sockaddr *rdma_get_peer_addr(struct rdma_cm_id *id)
{
	return &id->route.addr.dst_addr;
}

/* Bits of ai_flags. */
#define RAI_PASSIVE 0x01     /* the result is to listen on */
#define RAI_NUMERICHOST 0x02 /* the node is an address, not a name */
#define RAI_NOROUTE 0x04     /* look up no route */
#define RAI_FAMILY 0x08      /* read the node as an address of ai_family */
#define RAI_SA 0x10          /* ask the subnet administrator for an InfiniBand service */
#define RAI_DNS 0x20         /* ask the system's resolver */

struct rdma_addrinfo {
	int ai_flags;
	int ai_family;
	int ai_qp_type;    /* enum ibv_qp_type */
	int ai_port_space; /* enum rdma_port_space */
	socklen_t ai_src_len;
	socklen_t ai_dst_len;
	struct sockaddr *ai_src_addr;
	struct sockaddr *ai_dst_addr;
	char *ai_src_canonname;
	char *ai_dst_canonname;
	size_t ai_route_len;
	void *ai_route; /* a value for RDMA_OPTION_IB_PATH */
	size_t ai_connect_len;
	void *ai_connect; /* goes in front of a request's private data */
	struct rdma_addrinfo *ai_next;
};

/* Like getaddrinfo. Returns 0, an EAI_ code, or -1 with errno set. */
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **res);
/* The same in the background. Ends in an ADDRINFO_ event; then query for the list. */
int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);
/* Frees a whole list from either. */
void rdma_freeaddrinfo(struct rdma_addrinfo *res);

/* ---- Queue pairs ---- */

/*
 * Makes id->qp, which the library then moves through its states. A null protection domain means
 * the device's default one, and a null completion queue is made along with a channel.
 */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr);
int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr);
void rdma_destroy_qp(struct rdma_cm_id *id);

/* For a QP that the program moves itself: what ibv_modify_qp needs to reach qp_attr->qp_state. */
int rdma_init_qp_attr(struct rdma_cm_id *id, struct ibv_qp_attr *qp_attr, int *qp_attr_mask);
/* For such a QP, the vendor options of enhanced connection establishment (ECE). */
int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece);
int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece);

/*
 * Makes a synchronous id that is ready to listen (RAI_PASSIVE) or to connect. With qp_init_attr,
 * the id gets a QP, or each of a listener's requests does.
 */
int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
		   struct ibv_qp_init_attr *qp_init_attr);
/* Destroys the id with its QP and SRQ. */
void rdma_destroy_ep(struct rdma_cm_id *id);

/* ---- Connections ---- */

/* As responder_resources and initiator_depth: as many as the device allows. */
enum { RDMA_MAX_RESP_RES = 0xFF, RDMA_MAX_INIT_DEPTH = 0xFF };

struct rdma_conn_param {
	const void *private_data; /* may arrive padded with zeros */
	uint8_t private_data_len;
	uint8_t responder_resources; /* reads and atomics in flight towards this side */
	uint8_t initiator_depth;     /* reads and atomics in flight from this side */
	uint8_t flow_control;
	uint8_t retry_count; /* the connecting side decides */
	uint8_t rnr_retry_count;
	/* These two describe the program's own QP, and count only when id->qp is null. */
	uint8_t srq;
	uint32_t qp_num;
};

int rdma_listen(struct rdma_cm_id *id, int backlog);
/* Waits for the next request to a synchronous listener. */
int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id);
/* These three answer on the request's new id. */
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);
int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len);
/* Gives unsupported vendor options as the reason. */
int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len);

/* Needs a resolved route. On a datagram id, it looks up the peer's QP. */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);
/* Completes the handshake of an id without a QP, after CONNECT_RESPONSE. */
int rdma_establish(struct rdma_cm_id *id);
/* Passes on an asynchronous event of the QP, such as IBV_EVENT_COMM_EST. */
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event);
/* Flushes the QP. Both sides call it, and both get DISCONNECTED. */
int rdma_disconnect(struct rdma_cm_id *id);

/* ---- Multicast ---- */

enum rdma_cm_join_mc_attr_mask {
	RDMA_CM_JOIN_MC_ATTR_ADDRESS = 0x1,
	RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS = 0x2,
	RDMA_CM_JOIN_MC_ATTR_RESERVED = 0x4
};

enum rdma_cm_mc_join_flags {
	RDMA_MC_JOIN_FLAG_FULLMEMBER = 0,
	RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER = 1,
	RDMA_MC_JOIN_FLAG_RESERVED = 2
};

struct rdma_cm_join_mc_attr_ex {
	uint32_t comp_mask;  /* bits of enum rdma_cm_join_mc_attr_mask */
	uint32_t join_flags; /* one of enum rdma_cm_mc_join_flags */
	struct sockaddr *addr;
};

/* Both end in a MULTICAST_ event, whose param.ud.private_data is the context. */
int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context);
int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr,
			   void *context);
int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr);

/* ---- Events ---- */

enum rdma_cm_event_type {
	RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RDMA_CM_EVENT_ADDR_ERROR = 1,
	RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RDMA_CM_EVENT_ROUTE_ERROR = 3,
	RDMA_CM_EVENT_CONNECT_REQUEST = 4,  /* comes with a new id */
	RDMA_CM_EVENT_CONNECT_RESPONSE = 5, /* only on an id without a QP */
	RDMA_CM_EVENT_CONNECT_ERROR = 6,
	RDMA_CM_EVENT_UNREACHABLE = 7,
	RDMA_CM_EVENT_REJECTED = 8,
	RDMA_CM_EVENT_ESTABLISHED = 9,
	RDMA_CM_EVENT_DISCONNECTED = 10,
	RDMA_CM_EVENT_DEVICE_REMOVAL = 11, /* the id must be destroyed */
	RDMA_CM_EVENT_MULTICAST_JOIN = 12,
	RDMA_CM_EVENT_MULTICAST_ERROR = 13,
	RDMA_CM_EVENT_ADDR_CHANGE = 14,   /* the address moved to another link */
	RDMA_CM_EVENT_TIMEWAIT_EXIT = 15, /* the QP may be used again */
	RDMA_CM_EVENT_ADDRINFO_RESOLVED = 16,
	RDMA_CM_EVENT_ADDRINFO_ERROR = 17,
	RDMA_CM_EVENT_USER = 18,    /* from rdma_write_cm_event */
	RDMA_CM_EVENT_INTERNAL = 19 /* the library's own */
};

/* How to address a datagram peer or a multicast group. */
struct rdma_ud_param {
	const void *private_data;
	uint8_t private_data_len;
	struct ibv_ah_attr ah_attr;
	uint32_t qp_num;
	uint32_t qkey;
};

struct rdma_cm_event {
	struct rdma_cm_id *id;
	struct rdma_cm_id *listen_id; /* of a CONNECT_REQUEST */
	enum rdma_cm_event_type event;
	int status; /* 0, a negated errno, or the transport's own positive code */
	union {
		struct rdma_conn_param conn; /* on connected ids */
		struct rdma_ud_param ud;     /* on datagram ids */
		uint64_t arg;                /* of RDMA_CM_EVENT_USER */
	} param;
};

/* Waits for an event, unless the channel is non-blocking (EAGAIN). */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
/* Frees the event and its private data. Every event needs this once. */
int rdma_ack_cm_event(struct rdma_cm_event *event);
/* Queues an RDMA_CM_EVENT_USER on the id's channel. */
int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status,
			uint64_t arg);
/* The event's name, in static storage. */
const char *rdma_event_str(enum rdma_cm_event_type event);

#ifdef __cplusplus
}
#endif

#endif
