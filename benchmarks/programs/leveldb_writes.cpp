// Writes random keys to a new database in ./db, as db_bench's fillrandom does, but with a stopwatch
// around each write. Prints the time of them all.
#include <random>
#include <string>

#include "leveldb/db.h"
#include "leveldb/write_batch.h"
#include "stopwatch.h"

static void check(const leveldb::Status &status) {
  if (status.ok())
    return;
  fprintf(stderr, "%s\n", status.ToString().c_str());
  exit(1);
}

int main(int argc, char **argv) {
  long writes = atol(argv[argc - 1]);
  leveldb::Options options;
  options.create_if_missing = options.error_if_exists = true;
  leveldb::DB *db;
  check(leveldb::DB::Open(options, "db", &db));

  std::minstd_rand random;
  std::string value(100, 'v');
  leveldb::WriteBatch batch;
  stopwatch_open(writes);
  long start = stopwatch_now();
  for (long i = 0; i < writes; i++) {
    char key[32];
    snprintf(key, sizeof key, "%016lu", random() % writes);
    batch.Clear();
    batch.Put(key, value);
    stopwatch_start();
    leveldb::Status status = db->Write(leveldb::WriteOptions(), &batch);
    stopwatch_stop();
    check(status);
  }
  fprintf(stderr, "{\"seconds\": %f}\n", (stopwatch_now() - start) / 1e9);
  stopwatch_print();
  delete db;
}
