/*
 * The first process of a sandbox. It only forks keepers and reaps, so the cell, which has threads,
 * never forks. When the cell's socket closes it ends every process and exits.
 */
#pragma once

/* A SOCK_SEQPACKET socket; each packet is one byte with a keeper's descriptors. */
#define INIT_SOCKET_FD 3

int init_main(char **arguments);
