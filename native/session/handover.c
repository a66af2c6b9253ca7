#include "session/handover.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/system.h"

long handover_connect(const struct dp_control *control) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  for (size_t i = 0; i < sizeof control->socket_name; i++)
    address.sun_path[1 + i] = (char)control->socket_name[i];
  size_t bytes = offsetof(struct sockaddr_un, sun_path) + 1 + sizeof control->socket_name;
  long socket = SYSTEM(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK);
  long result = socket < 0 ? socket : SYSTEM(SYS_connect, socket, &address, bytes);
  if (result < 0)
    SYSTEM(SYS_close, socket);
  return result < 0 ? result : socket;
}

long handover_receive(long socket) {
  char byte = 0;
  union {
    struct cmsghdr head;
    int words[CMSG_SPACE(sizeof(int)) / sizeof(int)];
  } rights = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1},
                           .msg_iovlen = 1,
                           .msg_control = &rights,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
  long result = SYSTEM(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC);
  if (result < 0)
    return result;
  return rights.head.cmsg_type == SCM_RIGHTS ? rights.words[CMSG_LEN(0) / sizeof(int)] : -EMFILE;
}
