/* Inserts rows into an indexed table in memory. Prints a digest of the result on stdout, and the
 * number of sqlite3_step calls and the time of the inserts on stderr. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "sqlite3.h"
#include "stopwatch.h"

static sqlite3 *db;
static long steps = 1; /* preparing the first statement steps through the empty schema */

static sqlite3_stmt *prepare(const char *sql) {
  sqlite3_stmt *statement;
  if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK)
    exit(fprintf(stderr, "%s\n", sqlite3_errmsg(db)));
  return statement;
}

static void step(sqlite3_stmt *statement, int expected) {
  steps++;
  stopwatch_start();
  int status = sqlite3_step(statement);
  stopwatch_stop();
  if (status != expected)
    exit(fprintf(stderr, "%s\n", sqlite3_errmsg(db)));
}

static void execute(const char *sql) {
  sqlite3_stmt *statement = prepare(sql);
  step(statement, SQLITE_DONE);
  sqlite3_finalize(statement);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
  long rows = argc > 1 ? atol(argv[1]) : 200000;
  stopwatch_open(rows + 100);
  sqlite3_open(":memory:", &db);
  execute("CREATE TABLE t (id INTEGER PRIMARY KEY, key INTEGER, name TEXT)");
  execute("CREATE INDEX by_key ON t (key)");
  execute("BEGIN");
  sqlite3_stmt *insert = prepare("INSERT INTO t VALUES (?1, ?2, 'row ' || ?1)");
  double start = now();
  for (long i = 0; i < rows; i++) {
    sqlite3_bind_int64(insert, 1, i);
    sqlite3_bind_int64(insert, 2, i * 2654435761 % 1000003);
    step(insert, SQLITE_DONE);
    sqlite3_reset(insert);
  }
  double seconds = now() - start;
  sqlite3_finalize(insert);
  execute("COMMIT");

  sqlite3_stmt *digest = prepare("SELECT count(*), sum(key), max(name) FROM t");
  step(digest, SQLITE_ROW);
  printf("%s rows, %s, %s\n", sqlite3_column_text(digest, 0), sqlite3_column_text(digest, 1),
         sqlite3_column_text(digest, 2));
  fprintf(stderr, "{\"steps\": %ld, \"seconds\": %f}\n", steps, seconds);
  stopwatch_print();
  sqlite3_finalize(digest);
  return sqlite3_close(db);
}
