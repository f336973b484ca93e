/* Messages between an importer and an exporter. Memory travels as a file descriptor, which only a
 * local socket can carry. The sockets have abstract names, so they are no files and go with their
 * process, and the kernel vouches for the sender of each datagram. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <megcore_cdefs.h>

#include "megcore/api/sharing/token.h"

typedef struct {
  mc_nonce key;
  uint64_t process; /* the importer, as its runtime knows it */
} mc_share_request;

typedef struct {
  uint32_t status;
  uint32_t flags;
  uint64_t page_size;
  uint64_t requested;
  uint64_t size;
  uint64_t number;
  char text[472]; /* of a failure */
} mc_share_reply;

typedef struct {
  pid_t process; /* 0 if it has no id in our namespace */
  bool is_our_user;
  struct sockaddr_un address;
  socklen_t address_size;
} mc_sender;

megcoreStatus_t mc_nonce_draw(mc_nonce* nonce);

/* A socket with a new random name. */
megcoreStatus_t mc_socket_open(mc_nonce* name, int* opened);

/* Sleeps until a datagram comes or the socket is shut down. False unless that gave a request. */
bool mc_socket_receive(int socket, mc_share_request* request, mc_sender* sender);
/* Never blocks. `descriptor` (-1 for none) stays the caller's. */
void mc_socket_reply(int socket, const mc_sender* to, const mc_share_reply* reply, int descriptor);

/* Asks the token's exporter, and passes its refusal on. The caller closes any descriptor. */
megcoreStatus_t mc_socket_ask(const mc_token* token, uint64_t process, mc_share_reply* reply,
                              int* descriptor);
