"""Keys, captured values and the work of other threads, on the page."""

from harness import PROFILE
from pages import opened

import deepprof

PROGRAM = """
FN void *shard(void *) { usleep(2000); return 0; }
FN void scan() { usleep(30000); }
FN void root(const char *verb, int number) {
  pthread_t thread;
  pthread_create(&thread, 0, shard, 0), pthread_join(thread, 0);
  if (*verb == '<') scan();
  asm volatile("" : : "r"(number));
}
int main() { for (int i = 0; i < 30; i++) root(i == 7 ? "<b>scan" : "get", i); }"""


def test_the_page_shows_which_request_it_was(bench, browser):
    options = ["--by", "arg0:str", "--capture", "arg1", "--follow-threads"]
    bench.profile(bench.build(PROGRAM), options=options)
    with opened(
        browser, bench.folder / "page.html", deepprof.load(bench.folder / PROFILE).data
    ) as view:
        assert view.functions()["shard"][0] == 30
        key = view["key-rows"].get_by_role("button", name="<b>scan")
        assert key.evaluate("(key) => getComputedStyle(key).textDecorationLine") == "underline"
        key.click()
        assert (view["root-name"].text_content(), view.functions()["shard"][0]) == (
            "root [<b>scan]",
            1,
        )
        assert view["captured"].locator("dd").all_text_contents() == ["<b>scan", "7"]
        assert "1 part by thread" in view["timeline-facts"].text_content()
        view["work"].click()
        calls, total_ns, _ = view.functions()["shard"]
        assert calls == 30 and total_ns > 55e6
