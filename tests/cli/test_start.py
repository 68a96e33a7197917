import subprocess
import sys


def test_the_run_server_starts_before_the_command_imports_mlflow(tmp_path):
    program = (
        "import sys, shotcaller.commands.main as cli, shotcaller.commands.dispatch as dispatch;"
        "dispatch.warm_up = lambda _: sys.exit(f'MLflow is there: {\"mlflow\" in sys.modules}');"
        "cli.main(['train'])"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.stderr.strip() == b"MLflow is there: False"
