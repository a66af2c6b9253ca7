// A program with a little of everything, to compare with gcov.
#include "prelude.h"

static volatile long sink;

namespace shapes {
struct Shape {
  KEEP virtual long area() const { return sink; }
};
struct Square : Shape {
  long side = 3;
  KEEP long area() const override { return side * side + sink; }
};
template <class T> KEEP T twice(T value) { return value + value + sink; }
} // namespace shapes

KEEP void empty() { GO_ON; }
KEEP void never() { sink = 1; }
KEEP void in_thread() { sink = sink + 0; }
KEEP void in_child() { sink = 2; }
KEEP void on_signal(int) { sink = 0; }
KEEP long fibonacci(long n) {
  long result = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
  GO_ON;
  return result;
}
KEEP void throws(long n) {
  if (n % 3 == 0)
    throw n;
}
KEEP void *work(void *) {
  for (int i = 0; i < 100000; i++)
    in_thread();
  return nullptr;
}
KEEP void after_main() { sink = 3; }
__attribute__((constructor)) KEEP void before_main() { atexit(after_main); }

int main(int count, char **) {
  if (!fork())
    in_child(), exit(0);
  wait(nullptr);
  pthread_t threads[8];
  for (auto &thread : threads)
    pthread_create(&thread, nullptr, work, nullptr);
  for (auto &thread : threads)
    pthread_join(thread, nullptr);
  signal(SIGUSR1, on_signal);
  static shapes::Square square;
  shapes::Shape *volatile shape = &square;
  long sum = fibonacci(12 + count);
  for (long n = 0; n < 10; n++) {
    try {
      throws(n);
      sum += shape->area() + shapes::twice(n);
    } catch (long) {
      raise(SIGUSR1), empty();
    }
  }
  static shapes::Shape plain;
  if (count > 5)
    shape = &plain, never(), shapes::twice(1.0 * count);
  printf("%ld\n", sum);
}
