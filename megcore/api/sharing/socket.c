#include "megcore/api/sharing/socket.h"

#include <errno.h>
#include <poll.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "hal/host/descriptor.h"
#include "hal/host/thread.h"
#include "megcore/base/error.h"

enum {
  /* The exporter's thread answers in microseconds, unless its process has been stopped. */
  PATIENCE_SECONDS = 30,
  /* Nothing wakes an importer whose exporter dies, so it knocks this often. */
  KNOCK_MILLISECONDS = 50,
};

typedef struct {
  alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct ucred)) + CMSG_SPACE(sizeof(int))];
} control_buffer;

static megcoreStatus_t fail_system(const char* call) {
  const int code = errno;
  char buffer[128];
  const bool is_shortage = code == EMFILE || code == ENFILE || code == ENOBUFS || code == ENOMEM;
  return mc_fail(is_shortage ? megcoreErrorResourceLimit : megcoreErrorUnsupported,
                 "sharing needs a local socket, and %s failed: %s", call,
                 strerror_r(code, buffer, sizeof buffer));
}

static megcoreStatus_t fail_stale(const mc_token* token) {
  return mc_invalid(
      "the token is stale: process %u has freed the memory or ended, or is on another "
      "machine or in another network namespace",
      token->exporter);
}

megcoreStatus_t mc_nonce_draw(mc_nonce* nonce) {
  /* glibc has had a function for it only since 2.25. */
  while (syscall(SYS_getrandom, nonce, sizeof *nonce, 0) != sizeof *nonce) {
    if (errno != EINTR) return fail_system("getrandom");
  }
  return megcoreSuccess;
}

/* The name includes its final null, or qemu would add one to some uses of it and not others. */
static socklen_t address_of(const mc_nonce* name, struct sockaddr_un* address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX, .sun_path = "\0megcore-"};
  size_t used = 1 + strlen(address->sun_path + 1);
  for (size_t i = 0; i < sizeof name->bytes; ++i, used += 2) {
    (void)snprintf(address->sun_path + used, 3, "%02x", name->bytes[i]);
  }
  return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + used + 1);
}

megcoreStatus_t mc_socket_open(mc_nonce* name, int* opened) {
  megcoreStatus_t status = mc_nonce_draw(name);
  if (status != megcoreSuccess) return status;
  const int made = MC_NEW_DESCRIPTOR(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (made < 0) return fail_system("socket");
  struct sockaddr_un address;
  const socklen_t size = address_of(name, &address);
  const int on = 1;
  if (setsockopt(made, SOL_SOCKET, SO_PASSCRED, &on, sizeof on) != 0 ||
      bind(made, (struct sockaddr*)&address, size) != 0) {
    status = fail_system("setsockopt or bind");
    close(made);
    return status;
  }
  *opened = made;
  return megcoreSuccess;
}

typedef struct {
  mc_sender sender;
  int descriptor; /* the first that came, or -1 */
  bool is_whole;
  bool lost_descriptor;
} delivery;

static void read_control(const struct cmsghdr* header, delivery* got) {
  if (header->cmsg_level != SOL_SOCKET) return;
  if (header->cmsg_type == SCM_CREDENTIALS) {
    struct ucred credentials;
    memcpy(&credentials, CMSG_DATA(header), sizeof credentials);
    got->sender.process = credentials.pid;
    got->sender.is_our_user = credentials.uid == getuid();
  } else if (header->cmsg_type == SCM_RIGHTS) {
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      memcpy(&descriptor, CMSG_DATA(header) + at, sizeof descriptor);
      if (got->descriptor < 0) {
        got->descriptor = descriptor;
      } else {
        close(descriptor);
      }
    }
  }
}

static delivery receive(int socket, void* body, size_t size, size_t control_size, int flags) {
  delivery got = {.descriptor = -1};
  control_buffer control;
  struct iovec part = {body, size};
  struct msghdr message = {.msg_name = &got.sender.address,
                           .msg_namelen = sizeof got.sender.address,
                           .msg_iov = &part,
                           .msg_iovlen = 1,
                           .msg_control = control.bytes,
                           .msg_controllen = control_size};
  const ssize_t length = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
  if (length < 0) return got;
  for (struct cmsghdr* each = CMSG_FIRSTHDR(&message); each; each = CMSG_NXTHDR(&message, each)) {
    read_control(each, &got);
  }
  got.sender.address_size = message.msg_namelen;
  got.is_whole = (size_t)length == size && (message.msg_flags & MSG_TRUNC) == 0;
  got.lost_descriptor = (message.msg_flags & MSG_CTRUNC) != 0;
  return got;
}

bool mc_socket_receive(int socket, mc_share_request* request, mc_sender* sender) {
  /* With room for the credentials alone, the kernel drops any descriptor that was sent. */
  const delivery got =
      receive(socket, request, sizeof *request, CMSG_SPACE(sizeof(struct ucred)), 0);
  *sender = got.sender;
  return got.is_whole;
}

void mc_socket_reply(int socket, const mc_sender* to, const mc_share_reply* reply, int descriptor) {
  control_buffer control = {0};
  struct iovec part = {(void*)reply, sizeof *reply};
  struct msghdr message = {.msg_name = (void*)&to->address,
                           .msg_namelen = to->address_size,
                           .msg_iov = &part,
                           .msg_iovlen = 1};
  if (descriptor >= 0) {
    message.msg_control = control.bytes;
    message.msg_controllen = CMSG_SPACE(sizeof descriptor);
    struct cmsghdr* header = (struct cmsghdr*)control.bytes;
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof descriptor);
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  }
  /* An importer that gets no reply asks again. */
  sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static delivery receive_reply(int socket, mc_share_reply* reply) {
  mc_streams_plug();
  delivery got = receive(socket, reply, sizeof *reply, sizeof(control_buffer), MSG_DONTWAIT);
  const int kept = mc_streams_unplug_after(got.descriptor);
  got.lost_descriptor |= got.descriptor >= 0 && kept < 0;
  got.descriptor = kept;
  return got;
}

static megcoreStatus_t judge(const mc_token* token, const delivery* got, mc_share_reply* reply) {
  if (!got->sender.is_our_user) {
    return mc_fail(megcoreErrorNotPermitted, "the token's exporter runs as another user");
  }
  if (got->lost_descriptor) {
    return mc_fail(megcoreErrorResourceLimit, "out of file descriptors; see ulimit -n");
  }
  if (reply->status == megcoreSuccess) return megcoreSuccess;
  reply->text[sizeof reply->text - 1] = '\0';
  const bool is_error = reply->status != megcoreNotReady && reply->status < INT32_MAX;
  return mc_fail(is_error ? reply->status : megcoreErrorBackend, "process %u refused: %s",
                 token->exporter, reply->text);
}

static megcoreStatus_t converse(int socket, const mc_token* token, uint64_t process,
                                mc_share_reply* reply, int* descriptor) {
  struct sockaddr_un address;
  const socklen_t size = address_of(&token->socket, &address);
  /* From here on, the socket hears nobody else. */
  if (connect(socket, (struct sockaddr*)&address, size) != 0) {
    return errno == ECONNREFUSED ? fail_stale(token) : fail_system("connect");
  }
  const mc_share_request request = {token->key, process};
  for (const int64_t end = mc_now() + PATIENCE_SECONDS * INT64_C(1000000000); mc_now() < end;) {
    if (send(socket, &request, sizeof request, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
        errno != EAGAIN) {
      const bool is_gone = errno == ECONNREFUSED || errno == ECONNRESET || errno == EPIPE;
      return is_gone ? fail_stale(token) : fail_system("send");
    }
    poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, KNOCK_MILLISECONDS);
    const delivery got = receive_reply(socket, reply);
    const megcoreStatus_t status = got.is_whole ? judge(token, &got, reply) : megcoreNotReady;
    if (status == megcoreSuccess) {
      *descriptor = got.descriptor;
    } else if (got.descriptor >= 0) {
      close(got.descriptor);
    }
    if (status != megcoreNotReady) return status;
  }
  return mc_fail(megcoreErrorBackend, "process %u has not answered for %d s; has it been stopped?",
                 token->exporter, PATIENCE_SECONDS);
}

megcoreStatus_t mc_socket_ask(const mc_token* token, uint64_t process, mc_share_reply* reply,
                              int* descriptor) {
  mc_nonce name;
  int socket = -1;
  megcoreStatus_t status = mc_socket_open(&name, &socket);
  if (status != megcoreSuccess) return status;
  status = converse(socket, token, process, reply, descriptor);
  close(socket);
  return status;
}
