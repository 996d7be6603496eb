// SPDX-License-Identifier: GPL-2.0
/* Finds the IPsec association that covers a socket's traffic, and ties the socket to its like. */

#include "helpers.h"

#ifdef CONFIG_XFRM

#include <net/ipv6.h>
#include <net/route.h>
#include <net/xfrm.h>

/* What a setsockopt of IP_XFRM_POLICY takes. */
struct socket_policy {
	struct xfrm_userpolicy_info info;
	struct xfrm_user_tmpl template;
};

static struct dst_entry *route_ipv4(struct sock *sk, const struct sockaddr_in *peer)
{
	struct flowi4 flow;
	struct rtable *route;

	route = ip_route_output_ports(sock_net(sk), &flow, sk, peer->sin_addr.s_addr,
				      inet_sk(sk)->inet_saddr, peer->sin_port,
				      inet_sk(sk)->inet_sport, IPPROTO_TCP, 0,
				      READ_ONCE(sk->sk_bound_dev_if));
	return IS_ERR(route) ? ERR_CAST(route) : &route->dst;
}

static struct dst_entry *route_ipv6(struct sock *sk, const struct sockaddr_in6 *peer)
{
#if IS_BUILTIN(CONFIG_IPV6)
	struct flowi6 flow = {
		.flowi6_proto = IPPROTO_TCP,
		.flowi6_oif = READ_ONCE(sk->sk_bound_dev_if),
		.daddr = peer->sin6_addr,
		.saddr = sk->sk_v6_rcv_saddr,
		.fl6_dport = peer->sin6_port,
		.fl6_sport = inet_sk(sk)->inet_sport,
	};

	/* The packets to such a peer are IPv4, to which an IPv6 socket's policy does not apply. */
	if (!ipv6_addr_v4mapped(&peer->sin6_addr))
		return ip6_dst_lookup_flow(sock_net(sk), sk, &flow, NULL);
#endif
	return ERR_PTR(-EAFNOSUPPORT);
}

/* The name of an association's cipher, unless it encrypts nothing. */
static const char *cipher_of(const struct xfrm_state *state)
{
	const char *name = state->aead ? state->aead->alg_name :
			   state->ealg ? state->ealg->alg_name : NULL;

	if (state->id.proto != IPPROTO_ESP || !name || strstr(name, "cipher_null") ||
	    strstr(name, "rfc4543"))
		return NULL;
	return name;
}

/*
 * The route to peer, if one association encrypts it. Fails with -EAGAIN while a policy waits for its
 * association, which this has then asked the key manager for.
 */
static struct dst_entry *encrypted_route(struct sock *sk, const struct sockaddr *peer)
{
	struct dst_entry *route;
	int error;

	if (peer->sa_family != sk->sk_family)
		return ERR_PTR(-EAFNOSUPPORT);
	route = sk->sk_family == AF_INET ? route_ipv4(sk, (const void *)peer) :
					   route_ipv6(sk, (const void *)peer);
	if (IS_ERR(route))
		return route;
	if (route->xfrm && cipher_of(route->xfrm) && !xfrm_dst_child(route)->xfrm)
		return route;
	error = route->output == dst_discard_out || route->flags & DST_XFRM_QUEUE ? -EAGAIN : -ENOKEY;
	dst_release(route);
	return ERR_PTR(error);
}

static int set_policy(struct sock *sk, const struct xfrm_state *state, u8 direction)
{
	bool is_out = direction == XFRM_POLICY_OUT;
	struct socket_policy policy = {
		.info = {
			.sel.family = sk->sk_family,
			.lft = {
				.soft_byte_limit = XFRM_INF,
				.hard_byte_limit = XFRM_INF,
				.soft_packet_limit = XFRM_INF,
				.hard_packet_limit = XFRM_INF,
			},
			.dir = direction,
			.action = XFRM_POLICY_ALLOW,
		},
		.template = {
			.id.proto = IPPROTO_ESP,
			.id.daddr = is_out ? state->id.daddr : state->props.saddr,
			.saddr = is_out ? state->props.saddr : state->id.daddr,
			.family = state->props.family,
			/* A key manager has one for both directions, and keeps it across rekeying. */
			.reqid = state->props.reqid,
			.mode = state->props.mode,
			.aalgos = ~0,
			.ealgos = ~0,
			.calgos = ~0,
		},
	};

	return xfrm_user_policy(sk, sk->sk_family == AF_INET ? IP_XFRM_POLICY : IPV6_XFRM_POLICY,
				KERNEL_SOCKPTR(&policy), sizeof(policy));
}

int rs_sk_require_ipsec(struct sock *sk, const void *peer)
{
	struct dst_entry *route = encrypted_route(sk, peer);
	int error;

	if (IS_ERR(route))
		return PTR_ERR(route);
	/* An association that a card handles whole serves only the policies that the card has too. */
	if (route->xfrm->xso.type == XFRM_DEV_OFFLOAD_PACKET)
		error = -ENOKEY;
	else
		error = set_policy(sk, route->xfrm, XFRM_POLICY_IN) ?:
			set_policy(sk, route->xfrm, XFRM_POLICY_OUT);
	dst_release(route);
	return error;
}

bool rs_sk_ipsec_cipher(struct sock *sk, const void *peer, char *name, size_t length)
{
	struct dst_entry *route = encrypted_route(sk, peer);

	if (IS_ERR(route))
		return false;
	strscpy(name, cipher_of(route->xfrm), length);
	dst_release(route);
	return true;
}

#else

int rs_sk_require_ipsec(struct sock *sk, const void *peer)
{
	return -ENOKEY;
}

bool rs_sk_ipsec_cipher(struct sock *sk, const void *peer, char *name, size_t length)
{
	return false;
}

#endif
