/* Pings a Redis server on a Unix socket until stdin closes. Prints the longest wait for a reply. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, argv[argc - 1], sizeof address.sun_path - 1);
  int server = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(server, (struct sockaddr *)&address, sizeof address))
    return 1;
  double longest = 0;
  long failed = 0;
  for (struct pollfd input = {0, POLLIN}; !poll(&input, 1, 1);) {
    char reply[16];
    double start = now();
    failed += write(server, "PING\r\n", 6) != 6 || read(server, reply, sizeof reply) != 7;
    longest = now() - start > longest ? now() - start : longest;
  }
  printf("{\"longest\": %f, \"failed\": %ld}\n", longest, failed);
}
