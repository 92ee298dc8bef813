import pytest
from click.testing import CliRunner

from gemmforge.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a verb in an empty folder. An exception that a user would see as a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
