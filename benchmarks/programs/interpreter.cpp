// Call-heavy C++: evaluates a tree of expressions by virtual calls. One in a hundred throws.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <stdexcept>

struct Expression {
  virtual ~Expression() = default;
  virtual long value(long x) const = 0;
};
using Owned = std::unique_ptr<Expression>;

struct Variable : Expression {
  long value(long x) const override { return x; }
};

struct Pair : Expression {
  Pair(Owned left, Owned right) : left(std::move(left)), right(std::move(right)) {}
  Owned left, right;
};

struct Sum : Pair {
  using Pair::Pair;
  long value(long x) const override { return left->value(x) + right->value(x + 1); }
};

struct Remainder : Pair {
  using Pair::Pair;
  long value(long x) const override { return left->value(x) % (right->value(x) % 1000 + 1); }
};

struct Check : Expression {
  long value(long x) const override {
    if (x % 100 == 0)
      throw std::domain_error("a round number");
    return x;
  }
};

static Owned grow(int depth, bool first) {
  if (!depth)
    return first ? Owned(new Check) : Owned(new Variable);
  Owned left = grow(depth - 1, first), right = grow(depth - 1, false);
  if (depth % 3)
    return std::make_unique<Sum>(std::move(left), std::move(right));
  return std::make_unique<Remainder>(std::move(left), std::move(right));
}

[[gnu::noinline]] long evaluate(const Expression &expression, long x) {
  try {
    return expression.value(x);
  } catch (const std::domain_error &) {
    return -1;
  }
}

int main(int argc, char **argv) {
  Owned expression = grow(6, true);
  long sum = 0, count = std::atol(argv[argc - 1]);
  auto start = std::chrono::steady_clock::now();
  for (long x = 0; x < count; x++)
    sum += evaluate(*expression, x);
  std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  std::printf("%ld\n", sum);
  std::fprintf(stderr, "{\"seconds\": %f}\n", taken.count());
}
