/* Pings a Redis server on a Unix socket until stdin closes. Prints the longest wait for a reply,
 * and those of the first and the second half of its time. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define TICKS 100000 /* of 10 ms */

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
  double longest[2] = {0};
  static double by_tick[TICKS];
  double began = now();
  long failed = 0, tick = 0;
  for (struct pollfd input = {0, POLLIN}; !poll(&input, 1, 1);) {
    char reply[16];
    double start = now();
    failed += write(server, "PING\r\n", 6) != 6 || read(server, reply, sizeof reply) != 7;
    double wait = now() - start;
    tick = (long)((start - began) * 100) % TICKS;
    by_tick[tick] = wait > by_tick[tick] ? wait : by_tick[tick];
  }
  for (long i = 0; i <= tick; i++) {
    double *half = &longest[i > tick / 2];
    *half = by_tick[i] > *half ? by_tick[i] : *half;
  }
  printf("{\"longest\": %f, \"early\": %f, \"late\": %f, \"failed\": %ld}\n",
         longest[longest[1] > longest[0]], longest[0], longest[1], failed);
}
