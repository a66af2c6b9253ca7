// Functions whose names are easy to confuse.
#include <string>

#include "prelude.h"

namespace db {
struct Foo {
  KEEP void bar() {
    auto lambda = []() KEEP { GO_ON; };
    lambda();
    GO_ON;
  }
  KEEP void bar(int) { GO_ON; }
  KEEP void bar(int) const { GO_ON; }
  KEEP void bar(const char *) { GO_ON; }
  template <class T> KEEP void bar(T, T) { GO_ON; }
  KEEP void barrier() { GO_ON; }
  KEEP void operator()(int) { GO_ON; }
  KEEP void operator[](int) { GO_ON; }
  KEEP std::string label() {
    GO_ON;
    return {};
  }
  KEEP void close() { GO_ON; }
};
struct File {
  KEEP void open(const std::string &, const Foo *, unsigned) { GO_ON; }
  KEEP void close() { GO_ON; }
};
template <class T> struct Box {
  KEEP void put(T) { GO_ON; }
};
} // namespace db

namespace {
KEEP void hidden() { GO_ON; }
} // namespace

LEAF(f)
LEAF(never_called)
NO_SLEDS void bare() { GO_ON; }
static inline void folded() { puts("folded"); }
void half_folded() { puts("half"); }

int main(int count, char **words) {
  db::Foo foo;
  const db::Foo &constant = foo;
  foo.bar(), foo.bar(count), constant.bar(count), foo.bar(words[0]);
  foo.bar(count, count), foo.bar(1.5, 1.5 * count);
  foo.barrier(), foo(count), foo[count], foo.label(), foo.close();
  db::File().open({}, &foo, count);
  db::File().close(), db::Box<int>().put(count), db::Box<char>().put(count);
  hidden(), f(), bare(), folded(), half_folded();
}
