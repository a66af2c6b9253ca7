import pytest


@pytest.fixture(scope="module")
def browser():
    pytest.fail("tests/unit must run without a browser: move this test to tests/viewer")


@pytest.fixture(scope="module", autouse=True)
def no_compiler():
    def refuse(*_, **__):
        pytest.fail("tests/unit must run without a compiler: move this test to another folder")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.Workbench.build", refuse)
        yield
