/* Parameters of many types, in registers and on the stack. */
#include <memory>
#include <string>
#include <string_view>

#include "prelude.h"

enum class Verb : short { Get = -1, Put = 7 };
struct Command {
  const char *name;
  char code[4];
  int low : 3, high : 9;
};
struct Base {
  long id;
};
struct Client : Base {
  Command *command;
  union {
    unsigned char small;
    double wide;
  };
  Command *queue[2];
  std::string user;
  std::unique_ptr<Command> owned;
};
struct Pair {
  float x;
  int y;
  double z;
};
struct Large {
  long first, second, third;
};

struct __attribute__((packed)) Packed {
  char tag;
  int number;
};
struct Wide {
  long double value;
};
struct Counting {
  void operator()(Large *large) { delete large; }
  long *count;
};

static void keep(const void *value) { __asm__ volatile("" : : "r"(value) : "memory"); }
template <typename... Values> static void use(const Values &...values) { (keep(&values), ...); }

FN int scalars(signed char tiny, Verb verb, float ratio, bool flag, unsigned count, double scale,
               long fifth, void *sixth, int seventh) {
  use(tiny, verb, ratio, flag, count, scale, fifth, sixth, seventh);
  return -seventh;
}

FN const char *texts(const char *plain, std::string_view view, const std::string &text,
                     std::string copy) {
  use(plain, view, text, copy);
  return plain + 1;
}

FN Large structs(Pair pair, Large large, Client &client, Client *c) {
  use(pair, large, client, c);
  return large;
}

FN void odd(Packed packed, int after, Wide wide, Large large, std::unique_ptr<Large, Counting> &u) {
  use(packed, after, wide, large, u);
}

FN double half(double whole) { return whole / 2; }

int main() {
  volatile int one = 1;
  Command get = {"get", {'a', 'b', 'c', 'd'}, -2, 200};
  Client client{{41}, &get, {250}, {nullptr, &get}, "ann", std::make_unique<Command>(get)};
  scalars(-3 * one, Verb::Get, 0.1f, one, 4000000000u, 2.5, -5, (void *)0xabc, 77 * one);
  texts("plain", {"viewed", 4}, "short", std::string(40, 'x'));
  structs({1.5f, -2 * one, 3.25}, {1, 2, 3}, client, &client);
  std::unique_ptr<Large, Counting> counting(new Large{4, 5, 6});
  odd({'x', 123 * one}, 41 * one, {1.0L * one}, {7, 8, 9}, counting);
  printf("%g\n", half(3 * one));
}
