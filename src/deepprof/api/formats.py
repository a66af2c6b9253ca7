"""The formats that a profile can be exported in."""

SUFFIXES = {
    "speedscope": ".speedscope.json",
    "chrome": ".trace.json",
    "folded": ".folded",
    "pprof": ".pb.gz",
    "parquet": ".parquet",
    "html": ".html",
    "lcov": ".info",
}
FOR_COVERAGE = ("lcov", "html", "parquet")
VALUES = ("time", "calls")
