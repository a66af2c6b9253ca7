// A toy key-value server. Worker threads pass requests to Foo::bar, which is quick except when
// the write buffer is full and has to be compacted. A housekeeping thread calls some of the same
// functions, but never from under Foo::bar, so none of its calls are recorded.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

// These functions are so small that -O2 would inline them, leaving a tree of one node.
#define STEP __attribute__((noinline))

struct Request {
  uint32_t key;
  bool write;
};

STEP uint64_t checksum(uint64_t seed, int bytes) {
  for (int i = 0; i < bytes; i++)
    seed = (seed ^ i) * 0x100000001b3;
  return seed;
}

STEP Request parse(uint64_t wire) {
  uint64_t bits = checksum(wire, 600);
  return {uint32_t(bits >> 40) % 50000, wire % 4 == 0};
}

class Table {
public:
  STEP bool find(uint32_t key) const {
    return std::count(buffer.begin(), buffer.end(), key) ||
           std::binary_search(sorted.begin(), sorted.end(), key);
  }

  STEP void insert(uint32_t key) {
    buffer.push_back(key);
    if (buffer.size() == 250)
      compact();
  }

private:
  STEP void compact() {
    sorted.insert(sorted.end(), buffer.begin(), buffer.end());
    buffer.clear();
    std::sort(sorted.begin(), sorted.end());
    sorted.erase(std::unique(sorted.begin(), sorted.end()), sorted.end());
    digest = checksum(digest, 100 * int(sorted.size()));
  }

  std::vector<uint32_t> buffer, sorted;
  uint64_t digest = 0;
};

class Foo {
public:
  STEP uint64_t bar(uint64_t wire) {
    Request request = parse(wire);
    return reply(request, execute(request));
  }

private:
  STEP bool execute(Request request) {
    if (request.write)
      table.insert(request.key);
    return request.write || table.find(request.key);
  }

  STEP uint64_t reply(Request request, bool found) { return checksum(request.key, 900) + found; }

  Table table;
};

int main(int argc, char **argv) {
  const int workers = 2, requests = argc > 1 ? std::atoi(argv[1]) : 50000;
  std::atomic<uint64_t> replies{0}, audit{0};
  std::atomic<bool> done{false};

  std::thread housekeeping([&] {
    while (!done) {
      audit += checksum(audit, 1000);
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
  });
  std::vector<std::thread> threads;
  for (int worker = 0; worker < workers; worker++)
    threads.emplace_back([&, worker] {
      Foo shard;
      uint64_t sum = 0;
      for (int i = 0; i < requests; i++)
        sum += shard.bar(uint64_t(worker) * requests + i);
      replies += sum;
    });
  for (std::thread &thread : threads)
    thread.join();
  done = true;
  housekeeping.join();
  std::printf("served %d requests, checksum %016llx\n", workers * requests,
              (unsigned long long)replies.load());
}
