// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts a guest's instructions by their address. The guest has one CPU.
 *
 * A client connects to 192.0.2.1:4446 to begin a window, and ends it by closing its own half of the
 * connection. It then gets lines of "ADDRESS COUNT", in hex. All of user space has the address 0.
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Debian ships no qemu-plugin.h, so this is the part of version 4 of the interface that is used. */
struct qemu_plugin_tb;
struct qemu_plugin_scoreboard;
struct qemu_plugin_u64 {
	struct qemu_plugin_scoreboard *score;
	size_t offset;
};
enum { QEMU_PLUGIN_INLINE_ADD_U64 };
struct qemu_plugin_scoreboard *qemu_plugin_scoreboard_new(size_t element_size);
void *qemu_plugin_scoreboard_find(struct qemu_plugin_scoreboard *score, unsigned int cpu);
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *block);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*translated)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(struct qemu_plugin_tb *block, int operation,
						       struct qemu_plugin_u64 entry, uint64_t value);

const int qemu_plugin_version = 4;

/* The kernel aligns its functions to this many bytes. */
#define GRAIN 16
#define PLACES (1 << 19)

static uint64_t addresses[PLACES], before[PLACES];
static size_t used;
static struct qemu_plugin_scoreboard *counts;

/* The first place is user space's, and each other is taken by the first address that comes to it. */
static size_t place_of(uint64_t address)
{
	size_t place = address / GRAIN;

	if ((int64_t)address >= 0)
		return 0;
	address -= address % GRAIN;
	for (;; place++) {
		place = place % PLACES ?: 1;
		if (addresses[place] == address)
			return place;
		if (!addresses[place])
			break;
	}
	if (++used == PLACES - 1) {
		fputs("profile: the guest has run more code than there is room for\n", stderr);
		exit(1);
	}
	addresses[place] = address;
	return place;
}

static void translated(uint64_t id, struct qemu_plugin_tb *block)
{
	struct qemu_plugin_u64 entry = {
		counts, place_of(qemu_plugin_tb_vaddr(block)) * sizeof(uint64_t)
	};

	qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(block, QEMU_PLUGIN_INLINE_ADD_U64, entry,
							  qemu_plugin_tb_n_insns(block));
}

static void report_window(int client)
{
	const uint64_t *now = qemu_plugin_scoreboard_find(counts, 0);
	FILE *out = fdopen(client, "w");
	char byte;

	memcpy(before, now, sizeof(before));
	while (read(client, &byte, 1) > 0)
		;
	for (size_t place = 0; place < PLACES; place++)
		before[place] = now[place] - before[place];
	for (size_t place = 0; place < PLACES; place++)
		if (before[place])
			fprintf(out, "%" PRIx64 " %" PRIx64 "\n", addresses[place], before[place]);
	fclose(out);
}

static void *serve(void *listener)
{
	sigset_t all;
	int client;

	/* QEMU's own threads wait for the process's signals. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	while ((client = accept((intptr_t)listener, NULL, NULL)) >= 0)
		report_window(client);
	return NULL;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	struct sockaddr_in address = { AF_INET, htons(4446), { inet_addr("192.0.2.1") } };
	intptr_t listener = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t thread;

	if (bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 1)) {
		perror("profile: cannot listen");
		return -1;
	}
	counts = qemu_plugin_scoreboard_new(sizeof(before));
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return pthread_create(&thread, NULL, serve, (void *)listener);
}
